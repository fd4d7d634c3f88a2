"""A call of each main function, for another library's arrays. `a` uploads a NumPy array."""

import numpy as np
from check_route import W, X, Y
from device_cases import assert_close

import convkit as ck
from convkit import ndimage

BIAS = np.arange(len(W), dtype="f4")
COLUMNS = ck.reference.im2col(X, (3,))
POOLED, INDICES = ck.reference.max_pool(X, (2,), return_indices=True)
TAPS = np.array([1, 2, 5], "f4")

CALLS = {
    "pad": lambda a: ck.pad(a(X), 1),
    "pad-of-nothing": lambda a: ck.pad(a(X[:0]), 1, axes=-1),
    "pad-of-a-number": lambda a: ck.pad(a(X[0, 0, 1, ...]), 0),
    "pad-bool": lambda a: ck.pad(a(X > 0), 1),
    "pad-uint16": lambda a: ck.pad(a(abs(X).astype("u2")), 1),
    "im2col": lambda a: ck.im2col(a(X), (3,), flatten=True),
    "col2im": lambda a: ck.col2im(a(COLUMNS), X.shape, (3,), reduce="mean", weights=a(TAPS)),
    "conv": lambda a: ck.conv(a(X), a(W), a(BIAS), add=a(Y), activation="relu"),
    "conv-host-weights": lambda a: ck.conv(a(X), W, BIAS.tolist()),
    "conv_transpose": lambda a: ck.conv_transpose(a(Y), a(W)),
    "conv_grad_weight": lambda a: ck.conv_grad_weight(a(Y), a(X), (3,)),
    "PreparedConv": lambda a: ck.PreparedConv(a(W), a(BIAS))(a(X)),
    "correlate": lambda a: ck.correlate(a(X), a(TAPS)),
    "avg_pool": lambda a: ck.avg_pool(a(X), (2,)),
    "max_pool": lambda a: ck.max_pool(a(X), (2,)),
    "max_pool-transposed": lambda a: ck.max_pool(a(X), 2, axes=0, return_indices=True)[0],
    "max_unpool": lambda a: ck.max_unpool(a(POOLED), a(INDICES), X.shape, spatial_ndim=1),
    "maximum_filter": lambda a: ndimage.maximum_filter(a(X), (1, 1, 3)),
}


def assert_agrees(name, upload, download):
    """Hold a call to the CPU's result."""
    assert_close(download(CALLS[name](upload)), CALLS[name](np.array))
