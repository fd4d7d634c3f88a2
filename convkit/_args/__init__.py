"""Argument parsing, shared by the public functions and by `convkit.reference`."""
