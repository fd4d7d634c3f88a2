"""Time the building of a ConvolveGeometry's maps against np.full on arrays of the same sizes."""

import argparse
from functools import partial

import numpy as np

import convkit as ck
from benchmarks.upstream import GEOMETRIES
from racing.timing import interleave

TARGET = 2  # the most that the first layer's ratio may be


def build(make):
    return make().maps


def fill(maps):
    return [np.full(part.shape, 1, part.dtype) for part in maps]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=2, help="to spend on each geometry")
    parser.add_argument("--threads", type=int, help="for convkit; np.full uses one")
    options = parser.parse_args()

    print(f"{'geometry':24}{'MB':>8}{'maps, ms':>10}{'np.full, ms':>13}{'ratio':>7}")
    for name, make in GEOMETRIES.items():
        maps = build(make)
        with ck.config(threads=options.threads):
            calls = {"maps": partial(build, make), "full": partial(fill, maps)}
            ours, full = (1e3 * time for time in interleave(calls, options.seconds).values())
        size = sum(part.nbytes for part in maps) / 1e6
        print(f"{name:24}{size:8.1f}{ours:10.3f}{full:13.3f}{ours / full:7.2f}")
    print(f"The maps' time includes making the geometry. The first row's target is {TARGET}.")


if __name__ == "__main__":
    main()
