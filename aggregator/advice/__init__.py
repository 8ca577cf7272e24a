"""Advice: what change would make a healthy pool cheaper, quicker or safer, and by how much."""
