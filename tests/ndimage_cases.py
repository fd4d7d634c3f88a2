"""Random calls of `convkit.ndimage`, and what SciPy says that they should give."""

import inspect

import numpy as np
import scipy.ndimage

from convkit import ndimage

NAMES = ndimage.__all__
LINEAR = [n for n in NAMES if "algorithm" in inspect.signature(getattr(ndimage, n)).parameters]
MODES = "reflect constant nearest mirror wrap grid-mirror grid-constant grid-wrap".split()  # noqa: SIM905
RANKS = ("median_filter", "rank_filter", "percentile_filter")
SLOPES = ("gaussian_laplace", "gaussian_gradient_magnitude")


def takes(name, argument):
    return argument in inspect.signature(getattr(scipy.ndimage, name)).parameters


def cells(rng, shape, dtype):
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    values = rng.integers(0, 256, shape) - 128 * (dtype.kind != "u")
    if dtype.kind == "c":
        values = values + 1j * rng.integers(-128, 128, shape)
    return np.asarray(values / 8 if dtype.kind in "fc" else values).astype(dtype)


def _window(rng, name, size, options):
    """Add one of the ways to give a window of `size`. Return whether it is a full box."""
    if takes(name, "weights"):
        options["weights"] = rng.integers(-2, 4, size) / rng.choice([1, 4])
        return False
    form = rng.integers(4 if takes(name, "structure") else 2 if takes(name, "footprint") else 1)
    if form == 0:
        options["size"] = size[0] if name.endswith("1d") else size
    if form in (1, 2):
        footprint = rng.random(size) < 0.7
        footprint.flat[rng.integers(footprint.size)] = True
        options["footprint"] = footprint.astype(rng.choice(["?", "u1", "f4"]))
    if form in (2, 3):
        options["structure"] = rng.integers(-6, 7, size) / rng.choice([1, 4])
    count = np.count_nonzero(options.get("footprint", np.ones(size)))
    if name == "rank_filter":
        options["rank"] = int(rng.integers(-count, count))
    if name == "percentile_filter":
        options["percentile"] = float(rng.choice([-100, -30, 0, 12.5, 29, 50, 75, 100]))
    return form == 0 and name not in RANKS


def random_options(rng, name, ndim):
    """Keyword arguments on which SciPy and convkit agree, but for rounding."""
    options, count, line = {}, ndim, name.endswith("1d")
    if takes(name, "axis"):
        options["axis"], count = int(rng.integers(-ndim, ndim)), 1 if line else ndim
    elif rng.random() < 0.6:
        count = int(rng.integers(1, ndim + 1))
        chosen = rng.permutation(ndim)[:count] - ndim * rng.integers(2, size=count)
        options["axes"] = tuple(chosen.tolist())

    def some(values):
        drawn = rng.choice(values, count).tolist()
        return drawn[0] if line or rng.random() < 0.3 else drawn

    several_modes, sums_to_one = not line, name not in (*SLOPES, "sobel", "prewitt")
    if takes(name, "sigma"):
        options["sigma"] = some([0.4, 0.8, 1.3] + [0] * (not line))
        if name == "gaussian_gradient_magnitude" and count < ndim:
            options["sigma"] = 0.8  # SciPy takes no sequence for some of the axes.
        if rng.random() < 0.4:
            options["radius"] = int(rng.integers(4)) if name in SLOPES else some([0, 1, 3])
        else:
            options["truncate"] = float(rng.choice([1.5, 3]))
        if takes(name, "order") and rng.random() < 0.5:
            options["order"], sums_to_one = some([0, 1, 2, 3]), line
    elif takes(name, "origin"):
        size = tuple(rng.integers(1, 5, count).tolist())
        several_modes &= _window(rng, name, size, options)
        # Where `axes` is not in order, an origin may meet any side of the window.
        ordered = (np.diff(np.mod(options.get("axes", [0]), ndim)) > 0).all()
        sides = size if ordered else [min(n - 1 + n % 2 for n in size)] * count
        origins = [int(rng.integers(-(n // 2), (n + 1) // 2)) for n in sides]
        options["origin"] = origins[0] if count == 1 else origins
    options["mode"] = some(MODES) if several_modes else str(rng.choice(MODES))
    # Padding once differs from padding each axis, unless the passes keep the fill as it is.
    options["cval"] = float(rng.choice([0, 3, -1, 0.25, 300])) if sums_to_one else 0
    return options


def scipy_values(name, x, options):
    """SciPy's result, without its rounding. None if SciPy refuses the origin."""
    wide = x.astype(np.result_type(x.dtype, np.float64))
    if name in RANKS and x.ndim == 1:  # On one axis, SciPy ignores the gaps of a footprint.
        return scipy_values(name, x[None], {**options, "axes": 1})[0]
    try:
        return getattr(scipy.ndimage, name)(wide, **options)
    except ValueError as error:
        if "origin" not in str(error):
            raise
        return None


def assert_rounded(got, want, dtype):
    """`got` is `want`, rounded to `dtype` and clipped."""
    dtype = np.dtype(dtype)
    assert (got.shape, got.dtype) == (want.shape, dtype)
    if dtype.kind in "fc":
        tolerance = {16: 1e-3, 32: 1e-5, 64: 1e-11}[np.finfo(dtype).bits]
        scale = max(np.abs(want).max(initial=0), 100)
        np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * scale)
    else:
        low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        clipped = want.clip(float(low), float(high))
        np.testing.assert_allclose(got.astype(float), clipped, rtol=0, atol=0.502)
