"""Frozen values with no I/O: the snapshot, all that it is made of, and the errors."""
