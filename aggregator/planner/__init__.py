"""The arithmetic of TargetWait, from wait targets to a number of pods. It imports nothing else of ours.

Start at `planner.py`. It has a `learner` for each queue, takes the largest of the `needs` and the `backlog`,
given the queues' `sharing` of the slots, and then applies the `holding` and the `caps`.
"""
