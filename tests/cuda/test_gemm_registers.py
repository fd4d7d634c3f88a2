"""The float32 matrix product leaves room for 16 warps on a processor, whatever its tile."""

import re
from pathlib import Path

import numpy as np
import pytest

from convkit._backends.cuda import launch, plan, tiling
from convkit._backends.cuda.product import Product, choose
from convkit.geometry._axis import Axis

pytestmark = pytest.mark.cuda_host


def planned_source(monkeypatch, filters, pixels, channels_last, rank=2, mode="constant"):
    """The kernel of a float32 layer of 256 channels and 3 taps an axis, with these results."""
    monkeypatch.setattr(launch, "_kernel", lambda file, _, named: launch.source(file, named))
    dtype, sides = np.dtype("f4"), (4,) * rank
    x, y = (
        plan.dense_image(dtype, (pixels // 4**rank, channels, *sides), channels_last).grouped(1, 1)
        for channels in (256, filters)
    )
    w = plan.dense_image(dtype, (filters, 256, *(3,) * rank), channels_last).grouped(0, 1)
    axes = (Axis(4, 3, 1, 1, 1, 1, 4),) * rank
    return choose(Product(x, w, y, axes, mode, channels_last=channels_last)).main.kernel


@pytest.mark.parametrize("architecture", ["sm_75", "sm_80", "sm_90"])
@pytest.mark.parametrize(
    ("layer", "tile"),
    [
        ((256, 2**18, False), (128, 128, 64)),
        ((64, 2**18, True), (64, 128, 64)),
        ((32, 2**18, False, 3), (32, 256, 64)),
        ((2**14, 64, False, 1), (128, 64, 64)),
        ((64, 2**24, True, 8, "reflect"), (32, 64, 16)),
    ],
    ids=str,
)
def test_at_most_128_registers(monkeypatch, tmp_path, layer, tile, architecture):
    monkeypatch.syspath_prepend(Path(__file__).parent)
    import assemble

    path = tmp_path / "gemm.cu"
    path.write_text(text := planned_source(monkeypatch, *layer))
    down, threads, *own = (
        int(re.search(rf"int {name} = (\d+);", text)[1])
        for name in ("WARPS_DOWN", "THREADS", "THREAD_FILTERS", "THREAD_PIXELS")
    )
    chosen = tiling.Tile(down, threads // launch.WARP // down, *own)
    assert (chosen.filters, chosen.pixels, chosen.sums) == tile

    report = assemble.report(path, architecture)
    assert int(re.search(r"Used (\d+) registers", report)[1]) <= 128
    assert set(re.findall(r"(\d+) bytes spill", report)) == {"0"}
    # Local memory holds the carried sums and nothing else.
    assert int(re.search(r"(\d+) bytes stack frame", report)[1]) == 4 * chosen.sums
    assert "warning" not in report
