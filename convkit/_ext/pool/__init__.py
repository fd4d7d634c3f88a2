"""The drivers of the pools and their adjoints."""
