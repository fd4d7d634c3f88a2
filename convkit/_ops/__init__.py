"""The public functions: check the arguments, resolve one spec, dispatch."""
