"""A small image classifier in JAX, and its training step under `jit`.

JAX is imported only inside the function, for the reason that `torch_steps` gives.
"""

import numpy as np

import convkit as ck

from .step_rows import CLASSES, Step

# The filters and the stride of each 3x3 layer.
_LAYERS = ((32, 1), (32, 1), (64, 2), (64, 1), (128, 2), (128, 1))
# The layouts of each side's images and filters.
_LAYOUTS = {"convkit": ("NHWC", "OIHW"), "jax NHWC": ("NHWC", "HWIO"), "jax NCHW": ("NCHW", "OIHW")}


def _arranged(array, given, wanted):
    return array.transpose([given.index(axis) for axis in wanted])


def step(row, side):
    import jax
    import jax.numpy as jnp

    images, filters = _LAYOUTS[side]
    rng = np.random.default_rng(0)

    def normal(*shape, scale=1.0):
        return rng.normal(0, scale, shape).astype(np.float32)

    layers, channels = [], row.x[1]
    for count, _ in _LAYERS:
        w = normal(count, channels, 3, 3, scale=(2 / (9 * channels)) ** 0.5)
        layers.append((_arranged(w, "OIHW", filters), normal(count, scale=0.01)))
        channels = count
    parameters = jax.device_put((layers, normal(channels, CLASSES, scale=channels**-0.5)))
    x = jnp.asarray(_arranged(normal(*row.x), "NCHW", images))
    truth = jnp.asarray(np.eye(CLASSES, dtype=np.float32)[rng.integers(CLASSES, size=row.x[0])])

    def conv(x, w, bias, stride):
        if side == "convkit":
            return ck.conv(x, w, bias, stride=stride, padding="same", layout=images)
        numbers = (images, filters, images)
        y = jax.lax.conv_general_dilated(x, w, (stride, stride), "SAME", dimension_numbers=numbers)
        return y + _arranged(bias[None, :, None, None], "NCHW", images)

    @jax.value_and_grad
    def loss(parameters, x, truth):
        layers, dense = parameters
        for (w, bias), (_, stride) in zip(layers, _LAYERS):
            x = jax.nn.relu(conv(x, w, bias, stride))
        logits = x.mean((images.index("H"), images.index("W"))) @ dense
        return -(jax.nn.log_softmax(logits) * truth).sum(1).mean()

    @jax.jit
    def update(parameters, x, truth):
        value, slopes = loss(parameters, x, truth)
        return value, jax.tree.map(lambda p, slope: p - 0.01 * slope, parameters, slopes)

    def run():
        nonlocal parameters
        _, parameters = jax.block_until_ready(update(parameters, x, truth))

    def gradients():
        value, (layers, dense) = jax.device_get(jax.jit(loss)(parameters, x, truth))
        return [value, dense, *(a for w, b in layers for a in (_arranged(w, filters, "OIHW"), b))]

    return Step(run, gradients)
