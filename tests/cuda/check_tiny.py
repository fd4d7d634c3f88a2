"""Small float32 numbers, beside the card's habit of flushing subnormal ones to zero."""

import numpy as np
import pytest
import streams
from device_cases import upload
from strategies import normal

import convkit as ck

_FLUSH = 'extern "C" void flush(int on) { __builtin_ia32_ldmxcsr(on ? 0x9fc0 : 0x1f80); }'


@pytest.fixture(autouse=True)
def flushing(monkeypatch):
    """The host flushes float64 too, so only these checks have it do so."""
    if streams.ON_MOCK:
        import host_kernel

        flush, run = host_kernel._library(_FLUSH, ()).flush, host_kernel.HostKernel.run

        def flushed(*arguments):
            flush(1)
            try:
                run(*arguments)
            finally:
                flush(0)

        monkeypatch.setattr(host_kernel.HostKernel, "run", flushed)


def test_sums_are_flushed():
    assert not ck.correlate_separable(upload(np.full(9, 1e-40, "f4")), [[1.0, 1.0]]).get().any()


@pytest.mark.parametrize(
    ("shape", "kernel", "options"),
    [
        ((140, 140), (3, 3), {}),
        ((3000,), (1001,), {"padding_mode": "edge"}),
        ((30, 30), ~np.eye(25, dtype=bool), {"padding_mode": "edge"}),
    ],
    ids=["unrolled", "passes", "footprint"],
)
def test_a_mean_of_small_normal_numbers(shape, kernel, options):
    x = np.full(shape, 2e-37, "f4")
    got = ck.avg_pool(upload(x), kernel, stride=1, **options).get()
    np.testing.assert_allclose(got, x.flat[0], rtol=1e-5)


def test_a_small_normal_variance():
    x = normal(np.random.default_rng(0), (200,), "f4") * np.float32(1e-18)
    got = ck.var_pool(upload(x), 31, stride=1).get()
    np.testing.assert_allclose(got, ck.reference.var_pool(x, 31, stride=1), rtol=1e-5)


@pytest.mark.parametrize(("cell", "weight"), [(1e-30, 1e20), (1e30, 1e-20)])
def test_lines_whose_product_float32_cannot_hold(cell, weight):
    x, line = np.full((5, 5), cell, "f4"), np.full(3, weight, "f4")
    got = ck.correlate_separable(upload(x), [line, line]).get()
    np.testing.assert_allclose(got, 9 * cell * weight**2, rtol=1e-5)
