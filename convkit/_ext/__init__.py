"""The compiled modules, and the care that loading them takes."""

from convkit._ext import _loader

_loader.find_binaries(__path__)
_loader.load_runtime()
