"""The job that reads Redis and the broker into a snapshot, about once a second."""
