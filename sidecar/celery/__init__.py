"""Celery as a kind of worker: recognising it, its flags and signals, and reading its tap.

It never imports Celery itself.
"""
