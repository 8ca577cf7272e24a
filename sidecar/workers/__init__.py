"""One worker, whatever its kind."""
