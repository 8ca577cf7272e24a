"""What every job of an aggregator runs on: the clock, the lease, the state Redis and the job loop."""
