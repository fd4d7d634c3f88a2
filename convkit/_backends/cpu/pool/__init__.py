"""Plans for the pools and their adjoints."""
