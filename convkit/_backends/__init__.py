"""One subpackage for each kind of array. Each serves the table of `operations` by `protocol`."""
