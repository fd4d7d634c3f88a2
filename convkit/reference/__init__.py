"""A plain NumPy twin of every array function."""
