"""What the sidecar tells others: heartbeats, probes, metrics, and the record of tasks in flight."""
