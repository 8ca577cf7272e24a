"""Who is there, and in what state: the pods, their workers and their pools."""
