"""Filter a photograph, cut it into overlapping patches, stitch them back, and save a figure."""

import argparse
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import convkit as ck
import images
from convkit import ndimage

try:
    from matplotlib.figure import Figure
except ImportError as error:
    sys.exit(f'{error}. In the root of the checkout, run: pip install ".[plot]"')

PATCH, STEP = 32, 16


def timed(label: str, call: Callable[[], np.ndarray]) -> np.ndarray:
    """Run `call` three times, and print its best time."""
    seconds = []
    for _ in range(3):
        start = time.perf_counter()
        result = call()
        seconds.append(time.perf_counter() - start)
    print(f"  {label:<32}{min(seconds) * 1e3:8.2f} ms  -> {result.dtype} {result.shape}")
    return result


def filter_photo(photo: np.ndarray) -> list[np.ndarray]:
    """Filtered copies of a (channels, height, width) photo, each in the photo's own type."""
    plane = (1, 2)
    calls = {
        "gaussian_filter, sigma 3": lambda: ndimage.gaussian_filter(photo, sigma=3, axes=plane),
        "median_filter, 5x5": lambda: ndimage.median_filter(photo, size=5, axes=plane),
        # What is brighter than its surroundings, and smaller than the window.
        "white_tophat, 15x15": lambda: ndimage.white_tophat(photo, size=15, axes=plane),
    }
    return [timed(label, call) for label, call in calls.items()]


def find_edges(photo: np.ndarray) -> np.ndarray:
    """The strength of the edges, as (1, height, width)."""
    options: dict[str, Any] = {"padding": "same", "padding_mode": "reflect", "dtype": np.float32}
    # Two filters, for the horizontal and the vertical slope. Each sums over the channels.
    sobel = np.outer([1, 2, 1], [-1, 0, 1]).astype(np.float32)
    bank = np.stack([[sobel] * len(photo), [sobel.T] * len(photo)])
    slopes = timed("edges (conv, 2 filters of 3x3)", lambda: ck.conv(photo, bank, **options))
    return np.hypot(*slopes)[None]


def cut_and_stitch(photo: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Patches, as (rows, columns, channels, PATCH, PATCH), and the photo rebuilt from them."""
    size = (PATCH, PATCH)
    tiling: dict[str, Any] = {"stride": STEP, "padding": "cover", "order": "OCF"}
    patches = timed(f"cut (im2col, {PATCH}x{PATCH})", lambda: ck.im2col(photo, size, **tiling))
    stitched = timed(
        "stitch (col2im, mean)",
        lambda: ck.col2im(patches, photo.shape, size, reduce="mean", dtype=np.float64, **tiling),
    )
    return patches, stitched


def contact_sheet(patches: np.ndarray, white: float) -> np.ndarray:
    """Up to 8 by 7 patches from the middle, side by side with a gap between them."""
    top, left = (max(0, (n - m) // 2) for n, m in zip(patches.shape, (8, 7)))
    chosen = patches[top : top + 8, left : left + 7].astype(np.float32)
    framed = ck.pad(chosen, 1, constant_values=white, axes=(-2, -1))
    rows, columns, channels, side, _ = framed.shape
    return framed.transpose(2, 0, 3, 1, 4).reshape(channels, rows * side, columns * side)


def strong_level(strengths: np.ndarray) -> float:
    """The level that one value in a hundred passes."""
    return float(np.percentile(np.nan_to_num(strengths, posinf=0), 99)) or 1


def draw(panels: dict[str, tuple[np.ndarray, tuple[float, float]]]) -> Figure:
    """One panel for each (channels, height, width) array, between its black and white levels."""
    figure = Figure(figsize=(12, 7.8), layout="constrained")
    for number, (title, (pixels, levels)) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(2, 4, number, title=title)
        shown = images.to_unit(np.moveaxis(pixels, 0, -1), *levels)
        axes.imshow(shown, cmap="gray", vmin=0, vmax=1)
        axes.set_axis_off()
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo", nargs="?", type=Path, help="default: one that matplotlib ships")
    parser.add_argument("-o", "--output", type=Path, default="filter_photo.png", help="the figure")
    args = parser.parse_args()
    path = args.photo or images.SAMPLE
    if path.resolve() == args.output.resolve():
        sys.exit(f"The figure would overwrite {path}. Choose another name with --output.")
    photo = np.ascontiguousarray(np.moveaxis(images.first_page(path), -1, 0))

    ck.show_config()
    print(f"\n{path.name}: {photo.dtype} {photo.shape}, on the {ck.backend_of(photo)} backend")
    gaussian, median, top_hat = filter_photo(photo)
    edges = find_edges(photo)
    patches, stitched = cut_and_stitch(photo)
    if not np.array_equal(stitched, photo, equal_nan=True):
        sys.exit("The stitched image differs from the photograph.")
    count = patches.shape[0] * patches.shape[1]
    print(f"Stitched {count:,} overlapping patches back exactly.")

    levels = images.levels(photo)
    figure = draw(
        {
            "Photograph": (photo, levels),
            "Gaussian": (gaussian, levels),
            "Median": (median, levels),
            "Top-hat": (top_hat, (0, strong_level(top_hat))),
            "Edges": (edges, (0, strong_level(edges))),
            f"Patches ({count:,} in all)": (contact_sheet(patches, levels[1]), levels),
            "Stitched back": (stitched, levels),
        }
    )
    try:
        figure.savefig(args.output, dpi=120)
    except (OSError, ValueError) as error:
        sys.exit(f"Cannot save {args.output}: {error}")
    print(f"Saved {args.output}")


if __name__ == "__main__":
    main()
