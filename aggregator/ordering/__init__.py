"""The job that runs a queue's shortest tasks first, by reordering it in the broker."""
