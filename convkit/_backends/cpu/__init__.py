"""NumPy arrays: pick an algorithm, allocate, and call the compiled drivers."""
