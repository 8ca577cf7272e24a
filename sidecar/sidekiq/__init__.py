"""Sidekiq, as the sidecar sees it in the process table: its title, its threads and its signals."""
