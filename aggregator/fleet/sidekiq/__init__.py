"""Sidekiq's processes as workers, and the jobs that they leave when they die."""
