"""Time and peak memory of the rows files, the networks, and each function that they leave out."""

from functools import partial

import convkit as ck

from . import filter_rows
from .networks import LAYOUTS, NETWORKS
from .workloads import FOLDER, PREPARED, load, random

_ROWS = {row.name: row for row in load()}
_LAYERS = {row.name: row for row in load(FOLDER / "layers.jsonl")}
_NETWORKS = {network.name: network for network in NETWORKS}
_FILTERS = {row.name: row for row in filter_rows.load()}
_X, _POOLED, _VOLUME = (8, 64, 56, 56), (8, 64, 28, 28), (1, 16, 32, 32, 32)
_WINDOW = {"stride": 2, "padding": 1}
_TILES = {"stride": 32, "order": "OCF"}

# Each entry makes the operands, and gives the call.
OTHERS = {
    "vol2col": lambda: partial(ck.vol2col, random(_VOLUME), 3, **_WINDOW),
    "col2vol": lambda: partial(ck.col2vol, random((1, 16 * 27, 16**3)), _VOLUME, 3, **_WINDOW),
    "col2im mean": lambda: partial(
        ck.col2im, random((31, 31, 64, 64)), (1024, 1024), (64, 64), reduce="mean", **_TILES
    ),
    "correlate": lambda: partial(ck.correlate, random((1080, 1920)), random((5, 5))),
    "convolve": lambda: partial(ck.convolve, random(10**6), random(63), padding="full"),
    "conv int8": lambda: partial(ck.conv, random(_POOLED, "i1"), random((64, 64, 3, 3), "i1")),
    "conv tiny": lambda: partial(ck.conv, random((1, 2, 8, 8)), random((2, 2, 3, 3))),
    "conv_transpose": lambda: partial(
        ck.conv_transpose, random(_POOLED), random((64, 32, 4, 4)), **_WINDOW
    ),
    "local_conv": lambda: partial(
        ck.local_conv, random((8, 16, 32, 32)), random((16, 30, 30, 16, 3, 3))
    ),
    "max_pool indices": lambda: partial(ck.max_pool, random(_X), 3, **_WINDOW, return_indices=True),
    "lp_pool": lambda: partial(ck.lp_pool, random(_X), 3, **_WINDOW),
    "var_pool": lambda: partial(ck.var_pool, random(_X), 3, **_WINDOW),
    "adaptive_avg_pool": lambda: partial(ck.adaptive_avg_pool, random(_X), 10),
    "adaptive_max_pool": lambda: partial(ck.adaptive_max_pool, random(_X), 10),
    "max_unpool": lambda: partial(
        ck.max_unpool, *ck.max_pool(random(_X), 2, return_indices=True), _X
    ),
    "max_pool_grad": lambda: partial(ck.max_pool_grad, random(_POOLED), random(_X), 3, **_WINDOW),
    "avg_pool_grad": lambda: partial(ck.avg_pool_grad, random(_POOLED), _X, 3, **_WINDOW),
}
_WITH_GEOMETRY = OTHERS | {
    "Geometry": lambda: partial(ck.Geometry, (224, 224), 7, stride=2, padding="same"),
    "coverage": lambda: ck.Geometry((1080, 1920), 7, stride=2, padding="same").coverage,
}


class _Calls:
    """Peak memory is the whole process's, with the operands and the result."""

    param_names = ("name",)

    def time_call(self, *params):
        self.call()

    def peakmem_call(self, *params):
        self.call()


class Rows(_Calls):
    params = (list(_ROWS),)

    def setup(self, name):
        self.call = _ROWS[name].call(_ROWS[name].operands())


class Prepared(_Calls):
    params = ([name for name, row in _ROWS.items() if row.op == "conv"],)

    def setup(self, name):
        self.call = _ROWS[name].prepared_call(_ROWS[name].operands())
        self.call()  # packs the weights


class Layers(_Calls):
    """The prepared call where there is one, as in the race."""

    params = (list(_LAYERS),)

    def setup(self, name):
        row = _LAYERS[name]
        self.call = (row.prepared_call if row.op in PREPARED else row.call)(row.operands())
        self.call()


class Networks(_Calls):
    params, param_names = (list(_NETWORKS), list(LAYOUTS)), ("name", "layout")

    def setup(self, name, layout):
        self.call = _NETWORKS[name].call(layout)
        self.call()


class Filters(_Calls):
    params = (list(_FILTERS),)

    def setup(self, name):
        self.call = _FILTERS[name].call(_FILTERS[name].operands())


class Others(_Calls):
    params = (list(_WITH_GEOMETRY),)

    def setup(self, name):
        self.call = _WITH_GEOMETRY[name]()
