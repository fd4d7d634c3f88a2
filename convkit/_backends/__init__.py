"""One subpackage for each kind of array. Each is a module that satisfies `protocol.Backend`."""
