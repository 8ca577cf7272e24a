"""The program beside each worker: finds the pod's workers, publishes heartbeats, answers probes and drains.

Each folder imports only those below it: reporting; drain; workers; celery and sidekiq; proc and run_dir. The
tap runs inside the worker, and imports none of them.
"""
