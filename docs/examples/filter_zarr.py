"""Blur a Zarr volume that is larger than memory, on a cluster of worker processes.

    python docs/examples/filter_zarr.py [VOLUME.zarr] [--output BLURRED.zarr]

It needs `dask[array,distributed]` and `zarr`. Without a volume it makes one that is four times the
workers' memory, in a temporary folder. The result is kept only if you give `--output`.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import dask.array as da
import numpy as np
import zarr
from dask.utils import format_bytes
from distributed import Client, LocalCluster, progress

import convkit as ck

RADIUS = 2


def blur(volume):
    """A Gaussian blur. The same call serves a NumPy array, and stays lazy on a Dask array."""
    taps = np.exp(-0.5 * np.arange(-RADIUS, RADIUS + 1) ** 2)
    kernel = np.einsum("i,j,k->ijk", *[taps / taps.sum()] * 3).astype(np.float32)
    return ck.correlate(volume, kernel, padding="same", padding_mode="symmetric", dtype="float32")


def checkerboard(size):
    """A lazy float32 volume of at least `size` bytes."""
    depth = -(-size // (512 * 512 * 4))
    z, y, x = (da.arange(n, chunks=128).astype(np.int32) // 20 % 2 > 0 for n in (depth, 512, 512))
    return (z[:, None, None] ^ y[:, None] ^ x).astype(np.float32)


def store(client, array, path):
    """Compute `array` into a new Zarr array, a chunk at a time, and show progress."""
    target = zarr.create_array(path, shape=array.shape, chunks=array.chunksize, dtype=array.dtype)
    # Each task writes whole Zarr chunks, so no two need a lock.
    job = client.persist(da.store(array.rechunk(target.chunks), target, lock=False, compute=False))
    progress(job)
    client.compute(job).result()  # Raises a task's error, if there was one.
    print()
    return target


def seam_error(volume, blurred):
    """The largest difference from a blur in memory, in a corner that spans several chunks."""
    corner = tuple(slice(length + 8) for length in volume.chunksize)
    with_halo = tuple(slice(part.stop + RADIUS) for part in corner)
    return np.abs(blur(volume[with_halo].compute())[corner] - blurred[corner]).max()


def open_volume(path):
    try:
        volume = da.from_zarr(zarr.open_array(path, mode="r"))
    except (OSError, ValueError) as error:
        sys.exit(f"Cannot read {path} as a Zarr array: {error}")
    if volume.ndim != 3 or volume.dtype.kind not in "biuf" or not volume.size:
        sys.exit(f"{path} holds {volume.dtype} {volume.shape}, but must be a real 3-D volume.")
    return volume


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("volume", nargs="?", type=Path)
    parser.add_argument("--output", type=Path)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--memory", type=int, default=384, help="MiB for each worker")
    args = parser.parse_args()
    if args.workers < 1 or args.memory < 256:
        parser.error("give at least one worker, and at least 256 MiB of memory")
    if args.output and args.output.exists():
        parser.error(f"{args.output} already exists")
    volume = open_volume(args.volume) if args.volume else None
    limit = args.memory * 2**20

    with (
        tempfile.TemporaryDirectory() as scratch,
        LocalCluster(
            n_workers=args.workers,
            threads_per_worker=1,
            memory_limit=limit,
            local_directory=scratch,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        Client(cluster) as client,
    ):
        memory = args.workers * limit
        if volume is None:
            print("making a volume")
            store(client, checkerboard(4 * memory), Path(scratch, "volume.zarr"))
            volume = open_volume(Path(scratch, "volume.zarr"))
        print(
            f"blurring {volume.dtype} {volume.shape}: {format_bytes(volume.nbytes)}, "
            f"{volume.nbytes / memory:.1f} times the workers' {format_bytes(memory)}"
        )
        blurred = store(client, blur(volume), args.output or Path(scratch, "blurred.zarr"))
        print(f"largest difference from a blur in memory: {seam_error(volume, blurred):.1e}")
        if args.output:
            print(f"saved {args.output}")


if __name__ == "__main__":
    main()
