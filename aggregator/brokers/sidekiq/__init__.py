"""Sidekiq's keys in Redis: its queues, its scheduled jobs, its processes and its counters."""
