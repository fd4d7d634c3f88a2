"""asv benchmarks of time and peak memory."""
