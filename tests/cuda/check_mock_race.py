"""The GPU race. The mock's events count a millisecond for each launch or copy."""

import dataclasses
import subprocess
import sys
from pathlib import Path

import mock_api
import pytest
import race_entries
from device_cases import kernel_names

from benchmarks.filter_rows import FilterRow
from benchmarks.workloads import Row
from racing import gpu, gpu_rows

POOL = Row("pool", "max_pool", (1, 2, 40), (2,), stride=2)


@pytest.fixture
def without_asan(monkeypatch):
    """Workers start much sooner, and other checks guard these kernels."""
    monkeypatch.delenv("LD_PRELOAD", raising=False)


def test_the_copy_is_a_memcpy_of_as_many_bytes_as_the_row_moves():
    mock_api.launched.clear()
    mock_api.copied.clear()
    gpu.race(POOL, lambda *_: (), seconds=0)
    assert set(mock_api.launched) <= kernel_names()
    on_device = {size for *sides, size in mock_api.copied if sides == ["device", "device"]}
    assert on_device == {4 * (80 + 40) // 2}


@pytest.mark.usefixtures("without_asan")
def test_each_row_is_judged():
    rows = [Row("dense", "conv", (2, 2, 40), (3,), 9), gpu_rows.enlarged(POOL, 1000)]
    table, failed = gpu.table(rows, race_entries.by_name, 0.01, patience=600)
    assert [(*line[:3], *line[6:]) for line in table.lines] == [
        ("dense", "2", "torch", "2.00", "1.00", "0.7 torch", "met"),
        ("pool", "3", "torch", "2.00", "1.00", "0.85 copy", "met"),
    ]
    assert failed == []


@pytest.mark.usefixtures("without_asan")
def test_a_row_that_fails_does_not_stop_the_rest(capsys):
    rows = [dataclasses.replace(POOL, name=name) for name in ("wrong", "crashes", "pool")]
    rows.insert(0, dataclasses.replace(POOL, name="refused", stride=0))
    table, failed = gpu.table(rows, race_entries.by_name, 0, patience=600)
    assert failed == ["refused", "wrong", "crashes"]
    assert [line[-1] for line in table.lines] == ["FAILED"] * 3 + ["met"]
    printed = capsys.readouterr().out
    assert "convkit: ValueError" in printed
    assert "torch: Disagreement" in printed


def test_a_peer_that_hangs_is_dropped(capsys):
    gpu.race(POOL, lambda *_: (), seconds=0)  # so that no compile takes the patience
    rows = [dataclasses.replace(POOL, name="hangs"), POOL]
    table, failed = gpu.table(rows, race_entries.by_name, 0, patience=5)
    assert [line[6:8] for line in table.lines] == [("-", "1.00"), ("2.00", "1.00")]
    assert failed == []
    assert "torch: it was stopped after 5 s" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("target", "names"),
    [
        (("copy", 0.85), "im2col-stem col2vol-32 pad-reflect maxpool-2x2 avgpool-3x3"),
        (("torch", 1.0), "conv-depthwise conv-filter conv-4d"),
        (("torch", 0.7), "conv-stem conv-3d"),
        (("cupyx", 2.0), "gaussian-2 box-101 dilate-disk-5"),
        ((None, None), "conv-float64 grad-input-3x3 median-5 kernel-65"),
    ],
)
def test_targets(target, names):
    rows = {row.name: row for row in gpu_rows.load()}
    assert {gpu_rows.target(rows[name]) for name in names.split()} == {target}


def test_a_target_can_be_missed():
    row, times = FilterRow("blur", "gaussian_filter", (9,), sigma=1), {"convkit": 1, "copy": 1}
    assert [gpu._cells(row, times | {"cupyx": t})[-1] for t in (1.9, 2)] == ["MISSED", "met"]


@pytest.mark.usefixtures("without_asan")
def test_the_real_peers_agree(tmp_path):
    names, written = ["pad-zero-14", "conv-4d", "box-5-u8", "dilate-disk-5"], tmp_path / "race.md"
    command = [sys.executable, Path(__file__).with_name("race_on_mock.py"), *names, "--shrink"]
    command += ["--seconds=0", "--patience=600", "--markdown", written]
    subprocess.run(command, check=True)
    lines = [line.split(" | ") for line in written.read_text().splitlines()[4:]]
    assert [(line[0], line[4] != "-") for line in lines] == [(f"| {n}", True) for n in names]
