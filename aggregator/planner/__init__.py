"""The arithmetic of TargetWait, from a wait target to a number of pods. It imports nothing else of ours.

Start at `planner.py`. It learns from `inputs` (`arrivals`, `durations`, `schedules`, `correction`), takes the
largest of the `needs`, and then applies the `holding` and the limits of `saturation`.
"""
