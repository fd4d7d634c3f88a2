"""Run a function over overlapping tiles of a large image, and blend them without seams.

    python docs/examples/blend_tiles.py [IMAGE] [--output blend_tiles.png]

The function here stretches each tile's contrast. Like a neural network, it gives neighbouring
tiles slightly different answers, so tiles that merely abut show a grid.
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np

import convkit as ck
import images


def stretch_contrast(tiles):
    """Give each of (..., height, width, channels) the same mean and a similar spread."""
    axes = (-3, -2, -1)
    spread = tiles.std(axes, keepdims=True) + 0.1
    return 0.5 + 0.3 * (tiles - tiles.mean(axes, keepdims=True)) / spread


def map_tiles(function, image, size, stride, weights=None):
    """Apply `function` to the tiles of a (height, width, channels) image, and stitch them."""
    tiling = {"stride": stride, "padding": "cover", "layout": "channels_last", "order": "OFC"}
    tiles = ck.im2col(image, (size, size), padding_mode="reflect", **tiling)
    for row in tiles:  # one batch at a time keeps the function's own memory small
        row[...] = function(row)
    return ck.col2im(tiles, image.shape, (size, size), reduce="mean", weights=weights, **tiling)


def fading_weights(size):
    """A Hann window, sampled between its zeros so that the image's border keeps some weight."""
    ramp = np.sin(np.pi * (np.arange(size, dtype=np.float32) + 0.5) / size) ** 2
    return np.outer(ramp, ramp)


def seam_strength(image, spacing):
    """The mean step between columns at tile borders, over the mean step anywhere. 1 is no seam."""
    steps = np.abs(np.diff(image, axis=1)).mean((0, 2))
    return steps[spacing - 1 :: spacing].mean() / steps.mean()


def load(path):
    """An RGB image in [0, 1]; by default matplotlib's sample photograph, enlarged three times."""
    pixels = images.first_page(path or images.SAMPLE)
    image = np.broadcast_to(images.to_unit(pixels, *images.levels(pixels)), (*pixels.shape[:2], 3))
    if path:
        return image
    enlarged, box = image.repeat(3, 0).repeat(3, 1), np.full((3, 3), 1 / 9, np.float32)
    return ck.correlate(enlarged, box, axes=(0, 1), padding="same", padding_mode="edge")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("image", nargs="?")
    parser.add_argument("--output", default="blend_tiles.png")
    args = parser.parse_args()

    image = load(args.image)
    size = 2 * max(1, min(image.shape[:2]) // 12)
    panels = {
        "input": image,
        "abutting tiles": map_tiles(stretch_contrast, image, size, size),
        "blended tiles": map_tiles(stretch_contrast, image, size, size // 2, fading_weights(size)),
    }
    print(f"{image.shape[1]}x{image.shape[0]} image, tiles of {size}x{size}")
    figure, axes = plt.subplots(ncols=3, figsize=(12, 5), layout="constrained")
    for ax, (name, panel) in zip(axes, panels.items()):
        print(f"{name + ':':16}seam strength {seam_strength(panel, size):.2f}")
        ax.imshow(panel.clip(0, 1))
        ax.set_title(name)
        ax.set_axis_off()
    figure.savefig(args.output, dpi=110)
    print(f"saved {args.output}")


if __name__ == "__main__":
    main()
