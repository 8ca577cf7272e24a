"""The arithmetic of TargetWait, from a wait target to a number of pods. It imports nothing else of ours."""
