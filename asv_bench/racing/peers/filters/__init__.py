"""The libraries that `convkit.ndimage` races. Their `entries` take a `FilterRow`.

A library enters the rows that one of its functions computes. None is looped over planes or axes.
"""
