"""Celery as a kind of worker: its heartbeats, and what it answers to remote control."""
