"""The driver of the filters."""
