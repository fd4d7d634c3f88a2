"""Plans for filters of any size."""
