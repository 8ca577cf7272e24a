"""The counts, rates and waits of each queue. A waiting task is counted in `counting.py`."""
