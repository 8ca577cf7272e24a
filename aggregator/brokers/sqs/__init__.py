"""Celery on Amazon SQS."""
