"""Filter a photograph, cut it into overlapping patches, stitch them back, and save a figure."""

import argparse
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import convkit as ck

try:
    from matplotlib import cbook
    from matplotlib.figure import Figure
    from PIL import Image, ImageOps  # matplotlib brings Pillow
except ImportError as error:
    sys.exit(f'{error}. In the root of the checkout, run: pip install ".[plot]"')

PATCH, STEP = 32, 16


def read_photo(path: Path) -> np.ndarray:
    """The pixels as (channels, height, width): RGB, or grey at the file's own depth."""
    with Image.open(path) as file:
        image = ImageOps.exif_transpose(file)
    if image.mode in ("L", "I", "F") or image.mode.startswith("I;16"):
        return np.asarray(image)[None]
    on_white = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.ascontiguousarray(np.moveaxis(np.asarray(on_white.convert("RGB")), -1, 0))


def timed(label: str, call: Callable[[], np.ndarray]) -> np.ndarray:
    """Run `call` three times, and print its best time."""
    seconds = []
    for _ in range(3):
        start = time.perf_counter()
        result = call()
        seconds.append(time.perf_counter() - start)
    print(f"  {label:<32}{min(seconds) * 1e3:8.2f} ms  -> {result.dtype} {result.shape}")
    return result


def filter_photo(photo: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A blurred copy, and the strength of its edges."""
    options: dict[str, Any] = {"padding": "same", "padding_mode": "reflect", "dtype": np.float32}
    bell = np.exp(-(np.arange(-4, 5, dtype=np.float32) ** 2) / 12)
    gaussian = np.outer(bell, bell) / bell.sum() ** 2
    blurred = timed("blur (correlate, 9x9)", lambda: ck.correlate(photo, gaussian, **options))

    # Two filters, for the horizontal and the vertical slope. Each sums over the channels.
    sobel = np.outer([1, 2, 1], [-1, 0, 1]).astype(np.float32)
    bank = np.stack([[sobel] * len(photo), [sobel.T] * len(photo)])
    slopes = timed("edges (conv, 2 filters of 3x3)", lambda: ck.conv(photo, bank, **options))
    return blurred, np.hypot(*slopes)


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


def draw(panels: dict[str, tuple[np.ndarray, float]]) -> Figure:
    """One panel for each (channels, height, width) array, scaled by its white level."""
    figure = Figure(figsize=(3 * len(panels), 3.9), layout="constrained")
    for axes, (title, (pixels, white)) in zip(figure.subplots(1, len(panels)), panels.items()):
        shown = np.clip(np.moveaxis(pixels, 0, -1).astype(np.float32) / (white or 1), 0, 1)
        axes.imshow(shown, cmap="gray", vmin=0, vmax=1)
        axes.set_title(title)
        axes.set_axis_off()
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo", nargs="?", type=Path, help="default: one that matplotlib ships")
    parser.add_argument("-o", "--output", type=Path, default="filter_photo.png", help="the figure")
    args = parser.parse_args()
    path = args.photo or Path(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False))
    if path.resolve() == args.output.resolve():
        sys.exit(f"The figure would overwrite {path}. Choose another name with --output.")
    try:
        photo = read_photo(path)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        sys.exit(f"Cannot read {path} as an image: {error}")

    ck.show_config()
    print(f"\n{path.name}: {photo.dtype} {photo.shape}, on the {ck.backend_of(photo)} backend")
    blurred, edges = filter_photo(photo)
    patches, stitched = cut_and_stitch(photo)
    if not np.array_equal(stitched, photo, equal_nan=True):
        sys.exit("The stitched image differs from the photograph.")
    count = patches.shape[0] * patches.shape[1]
    print(f"Stitched {count:,} overlapping patches back exactly.")

    white = 255.0 if photo.dtype == np.uint8 else float(np.nanmax(photo))
    figure = draw(
        {
            "Photograph": (photo, white),
            "Blurred": (blurred, white),
            "Edges": (edges[None], float(np.nanpercentile(edges, 99))),
            f"Patches ({count:,} in all)": (contact_sheet(patches, white), white),
            "Stitched back": (stitched, white),
        }
    )
    try:
        figure.savefig(args.output, dpi=120)
    except (OSError, ValueError) as error:
        sys.exit(f"Cannot save {args.output}: {error}")
    print(f"Saved {args.output}")


if __name__ == "__main__":
    main()
