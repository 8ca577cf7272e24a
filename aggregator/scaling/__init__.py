"""From triggers and a snapshot to metrics and plans."""
