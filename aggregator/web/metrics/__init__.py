"""The aggregator's metrics for Prometheus."""
