"""The job that keeps each queue's and pool's history in Redis, and what is read from that."""
