"""The central service: reads the fleet and the broker into a snapshot, and answers KEDA from that.

Each folder imports only those below it: web; diagnoses; the jobs (sampling, keda, recovery, ordering,
history, kubernetes); scaling; queues; fleet; brokers; runtime; model; planner.
"""
