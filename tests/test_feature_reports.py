"""Small filters, stacks and ONNX nodes, modelled on bug reports against other libraries."""

import json
from pathlib import Path

import numpy as np
import pytest

import convkit as ck

LINES = (Path(__file__).parent / "data" / "feature_reports.jsonl").read_text().splitlines()
ROWS = list(map(json.loads, LINES))


@pytest.mark.parametrize("row", ROWS, ids=[row["report"] for row in ROWS])
def test_report(row):
    names = {"ck": ck, "np": np}
    if "da." in row["call"]:
        names["da"] = pytest.importorskip("dask.array")
    want = [float(value) if isinstance(value, str) else value for value in row["want"]]
    np.testing.assert_equal(np.ravel(np.asarray(eval(row["call"], names))).tolist(), want)
