"""Redis as the broker, read in the layout that kombu writes."""
