"""A Hypothesis strategy for `ConvolveGeometry`, and the operands of the functions on one."""

import math

import numpy as np
from hypothesis import strategies as st

import convkit as ck

# The operands of each function, before `g`.
OPERANDS = {
    "conv": ("x", "w"),
    "conv_grad_input": ("dy", "w"),
    "conv_grad_weight": ("dy", "x"),
    "max_pool": ("x",),
    "max_pool_grad": ("dy", "x"),
    "avg_pool": ("x",),
    "avg_pool_grad": ("dy",),
}


def operand_shapes(name, g, batch):
    shapes = {
        "x": (*batch, *g.input_shape),
        "dy": (*batch, *g.output_shape),
        "w": (g.kernel_count, *g.kernel_shape),
    }
    return [shapes[operand] for operand in OPERANDS[name]]


def _random_geometry(rank, seed):
    """Drawn by NumPy, because Hypothesis takes longer over forty values than the kernels do."""
    rng = np.random.default_rng(seed)
    most = (40, 12, 7, 4, 3)[rank - 1]

    def each(values):
        return tuple(rng.choice(values, rank).tolist())

    kernel, dilation = each((1, 2, 3, 5) if rank < 3 else (1, 2, 3)), each((1, 1, 1, 2, 3))
    groups, auto_pad = int(rng.choice((1, 1, 2, 3))), each((False, False, True))
    pads = (0, 0, 0, 1, 1, 2, 4, -1) if rank < 4 else (0, 0, 0, 1, -1)
    lower, upper = each(pads), each(pads)
    shape = []
    for i in range(rank):
        span = (kernel[i] * (1 if i else groups) - 1) * dilation[i] + 1
        least = 1 if auto_pad[i] else max(1, span - lower[i] - upper[i])
        shape.append(least + int(rng.integers(most)))
    return ck.ConvolveGeometry(
        shape,
        kernel,
        map_count=(int(rng.integers(1, 7)), *each((1, 1, 1, 1, 2))[1:]),
        stride=each((1, 1, 2, 3)),
        sharing=each((True, True, False)),
        auto_pad=auto_pad,
        lower_pad=lower,
        upper_pad=upper,
        dilation=dilation,
        ceil_out_dim=bool(rng.integers(2)),
        groups=groups,
    )


def geometries(max_rank=5, max_work=20_000):
    """With every option: crops, empty windows, and groups that do not divide the maps."""
    drawn = st.builds(_random_geometry, st.integers(1, max_rank), st.integers(0, 2**32 - 1))
    return drawn.filter(lambda g: math.prod(g.output_shape + g.kernel_shape) <= max_work)
