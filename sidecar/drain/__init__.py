"""Draining the pod. `drain.py` says when a drain gives up on running tasks."""
