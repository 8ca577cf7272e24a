"""What the aggregator serves over HTTP: the API, the metrics and the dashboard. All of it is read-only."""
