"""The parts of the command line, which `convkit.__main__` runs."""
