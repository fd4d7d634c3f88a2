"""Blur a Zarr volume that is larger than memory, on a cluster of worker processes.

    python docs/examples/filter_zarr.py [VOLUME.zarr] [--output BLURRED.zarr] [--axes 1 2]

It needs `dask[array,distributed]` and `zarr`. Without a volume it makes one that is four times the
workers' memory, in a temporary folder. The result is kept only if you give `--output`.

Of an array it blurs the last three axes. Of an OME-Zarr image it blurs the finest level along the
space axes, and writes an image of that one level. The result is float32. Attributes are kept.
"""

import argparse
import logging
import shutil
import tempfile
from pathlib import Path

import dask.array as da
import numpy as np
import zarr
from dask.utils import format_bytes
from distributed import Client, LocalCluster, progress

import volumes
from convkit import ndimage

RADIUS = 2


def blur(array, axes):
    """A Gaussian blur. The same call serves a NumPy array, and stays lazy on a Dask array."""
    return ndimage.gaussian_filter(array, sigma=1, radius=RADIUS, axes=axes, output=np.float32)


def checkerboard(size):
    """A lazy float32 volume of at least `size` bytes."""
    depth = -(-size // (512 * 512 * 4))
    z, y, x = (da.arange(n, chunks=128).astype(np.int32) // 20 % 2 > 0 for n in (depth, 512, 512))
    return (z[:, None, None] ^ y[:, None] ^ x).astype(np.float32)


def store(client, array, target):
    """Compute `array` into a Zarr array, a chunk at a time, and show progress."""
    # Each task writes whole Zarr chunks, so no two need a lock.
    job = client.persist(da.store(array.rechunk(target.chunks), target, lock=False, compute=False))
    progress(job)
    client.compute(job).result()  # Raises a task's error, if there was one.
    print()


def seam_error(volume, blurred):
    """The largest difference from a blur in memory, in a corner that spans several chunks."""
    array, axes = volume.array, volume.axes
    corner = tuple(slice(n + 8 if i in axes else 1) for i, n in enumerate(array.chunks))
    with_halo = tuple(slice(part.stop + RADIUS * (i in axes)) for i, part in enumerate(corner))
    want, got = blur(array[with_halo], axes)[corner], blurred[corner]
    finite = np.isfinite(want)
    return np.abs(want[finite] - got[finite]).max(initial=0)


def make_volume(client, size, path):
    print("making a volume")
    board = checkerboard(size)
    target = zarr.create_array(path, shape=board.shape, chunks=board.chunksize, dtype=board.dtype)
    store(client, board, target)
    return volumes.open_volume(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("volume", nargs="?", type=Path, help="a Zarr array or an OME-Zarr image")
    parser.add_argument("--output", type=Path)
    parser.add_argument("--axes", type=int, nargs="+", help="the axes to blur, counted from 0")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--memory", type=int, default=384, help="MiB for each worker")
    args = parser.parse_args()
    if args.workers < 1 or args.memory < 256:
        parser.error("give at least one worker, and at least 256 MiB of memory")
    if args.output and args.output.exists():
        parser.error(f"{args.output} already exists")

    def refuse(what, error):
        parser.exit(2, f"{what}: {' '.join(str(error).split()) or repr(error)}\n")

    def along_chosen_axes(volume):
        try:
            return volumes.with_axes(volume, args.axes or volume.axes)
        except ValueError as error:
            refuse(f"Cannot blur along --axes {' '.join(map(str, args.axes))}", error)

    try:
        volume = along_chosen_axes(volumes.open_volume(args.volume)) if args.volume else None
    except (OSError, ValueError, KeyError, TypeError) as error:
        refuse(f"Cannot read {args.volume} as a Zarr array or an OME-Zarr image", error)
    limit = args.memory * 2**20

    with (
        tempfile.TemporaryDirectory() as scratch,
        LocalCluster(
            n_workers=args.workers,
            threads_per_worker=1,
            memory_limit=limit,
            local_directory=scratch,
            silence_logs=logging.CRITICAL,  # A task's error is reported once, below.
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        Client(cluster) as client,
    ):
        memory = args.workers * limit
        if volume is None:
            volume = along_chosen_axes(make_volume(client, 4 * memory, Path(scratch, "made.zarr")))
        source, path = da.from_zarr(volume.array), args.output or Path(scratch, "blurred.zarr")
        print(
            f"blurring {source.dtype} {source.shape} along axes {volume.axes}: "
            f"{format_bytes(source.nbytes)}, "
            f"{source.nbytes / memory:.1f} times the workers' {format_bytes(memory)}"
        )
        lazy = blur(source, volume.axes)
        try:
            blurred = volumes.create_like(volume, path, lazy.dtype)
            store(client, lazy, blurred)
        except Exception as error:  # Each codec has its own type for a damaged chunk.
            shutil.rmtree(path, ignore_errors=True)  # Unwritten chunks would read as zeros.
            refuse(f"Cannot blur {args.volume or 'the volume'} into {path}", error)
        print(f"largest difference from a blur in memory: {seam_error(volume, blurred):.1e}")
        if args.output:
            print(f"saved {args.output}")


if __name__ == "__main__":
    main()
