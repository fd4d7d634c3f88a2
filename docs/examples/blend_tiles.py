"""Run a function over the tiles of a large image, and join them without seams.

    python docs/examples/blend_tiles.py [IMAGE] [--output blend_tiles.png]

Tiles that merely abut show a grid. A function of its whole tile, such as a stretch of contrast,
needs overlapping tiles that are blended. A network of convolutions needs only a halo around each
tile, which `geometry.Stack` gives, and its tiles then equal the whole image.
"""

import argparse
import itertools

import matplotlib.pyplot as plt
import numpy as np

import convkit as ck
import images

LAYERS = [
    {"kernel_size": 5, "stride": 2, "padding": 2},
    {"kernel_size": 3, "dilation": 2, "padding": 2},
    {"kernel_size": 3, "stride": 2, "padding": "same"},
    {"kernel_size": 3, "dilation": 3, "padding": 3},
]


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


def network(image):
    """Run `LAYERS` on a (height, width, 3) image, with seeded weights that mostly blur."""
    rng = np.random.default_rng(0)
    for layer in LAYERS:
        window = dict(layer)
        size = window.pop("kernel_size")
        w = rng.random((3, 3, size, size), np.float32)
        w[range(3), range(3)] *= 20
        w /= w.sum((1, 2, 3), keepdims=True)
        planes = ck.conv(np.moveaxis(image, -1, 0), w, activation="relu", **window)
        image = np.moveaxis(planes, 0, -1)
    return image


def with_halo(stack, block):
    """The slices of the input to run for a `block` of results, and the block's place in its output.

    Only whole strides are cut from either end, so every layer's windows fall where they did. The
    cuts spare what the block reads in each layer, which near a border may lie outside its region
    of the input. A layer that crops, with a negative pad, must not use `ceil_mode`.
    """
    starts, stops = np.array([s.indices(n)[:2] for s, n in zip(block, stack.output_shape)]).T
    before, after = starts, stack.output_shape - stops
    for number, layer in enumerate(stack.layers):
        rest = ck.geometry.Stack(layer.spatial_shape, stack.layers[number:])
        # A layer needs some input even where the block reads only its padding.
        low, high = np.array([(s.start, max(s.stop, 1)) for s in rest.input_region(block)]).T
        before = np.minimum(before, low // rest.stride)
        after = np.minimum(after, (rest.spatial_shape - high) // rest.stride)
    tile = map(slice, before * stack.stride, stack.spatial_shape - after * stack.stride)
    return tuple(tile), tuple(map(slice, starts - before, stops - before))


def without_halo(stack, block):
    """As `with_halo`, but for tiles that abut."""
    tile = tuple(slice(s.start * step, s.stop * step) for s, step in zip(block, stack.stride))
    return tile, ...


def run_tiles(function, stack, image, side, cut=with_halo):
    """Run a `function` whose layers are `stack`, for `side` by `side` results at a time."""
    out = np.empty((*stack.output_shape, image.shape[-1]), image.dtype)
    for corner in itertools.product(*(range(0, n, side) for n in stack.output_shape)):
        block = tuple(slice(start, start + side) for start in corner)
        tile, place = cut(stack, block)
        out[block] = function(image[tile])[place]
    return out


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


def blended_panels(image, size):
    panels = {
        "input": image,
        "abutting tiles": map_tiles(stretch_contrast, image, size, size),
        "blended tiles": map_tiles(stretch_contrast, image, size, size // 2, fading_weights(size)),
    }
    print(f"{image.shape[1]}x{image.shape[0]} image, tiles of {size}x{size}")
    for name, panel in panels.items():
        print(f"{name + ':':16}seam strength {seam_strength(panel, size):.2f}")
    return panels


def network_panels(image, size):
    stack = ck.geometry.Stack(image.shape[:2], LAYERS)
    print(f"\n{stack.explain()}")
    whole, side = network(image), max(8, size // stack.stride[0])
    panels = {"network, whole image": whole}
    for name, cut in (("tiles without a halo", without_halo), ("tiles with a halo", with_halo)):
        panels[name] = tiled = run_tiles(network, stack, image, side, cut)
        error = np.abs(tiled - whole).max()
        # The order of a sum, and so its rounding, may follow the shape.
        verdict = "equal" if np.allclose(tiled, whole, 0, 1e-5, equal_nan=True) else "differ from"
        print(f"{name} {verdict} the whole image: largest difference {error:.1g}")
    return panels


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("image", nargs="?")
    parser.add_argument("--output", default="blend_tiles.png")
    args = parser.parse_args()

    image = load(args.image)
    size = 2 * max(1, min(image.shape[:2]) // 12)
    panels = blended_panels(image, size) | network_panels(image, size)
    figure, axes = plt.subplots(2, 3, figsize=(12, 10), layout="constrained")
    for ax, (name, panel) in zip(axes.flat, panels.items()):
        ax.imshow(panel.clip(0, 1))
        ax.set_title(name)
        ax.set_axis_off()
    figure.savefig(args.output, dpi=110)
    print(f"saved {args.output}")


if __name__ == "__main__":
    main()
