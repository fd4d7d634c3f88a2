"""The race's checks and arithmetic. Nothing here depends on a measured time."""

import argparse
import importlib
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest


@pytest.fixture
def racing(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent.parent / "asv_bench")
    names = (
        "benchmarks.workloads",
        "racing.contest",
        "racing.peers",
        "racing.report",
        "racing.selection",
    )
    return SimpleNamespace(**{name.split(".")[1]: importlib.import_module(name) for name in names})


def race_against(racing, call):
    row = racing.workloads.Row("border", "pad", (1, 1, 3, 3), padding=1, mode="edge")
    peer = SimpleNamespace(
        entries=lambda row, operands, threads: [racing.peers.Entry("how", lambda: call(*operands))]
    )
    return racing.contest.race(row, racing.contest.Settings({"numpy": peer}, 1, 0))


def test_only_a_peer_that_agrees_is_timed(racing):
    record = race_against(racing, lambda x: np.pad(x[0, 0], 1, "edge"))
    assert set(record["seconds"]) == {"convkit", "numpy"}
    for wrong in (lambda x: np.pad(x[0, 0], 1), lambda x: x, lambda x: np.full(25, np.nan)):
        with pytest.raises(racing.contest.Disagreement, match="border: numpy"):
            race_against(racing, wrong)


def test_rows_are_chosen_by_pattern(racing, capsys):
    parser = argparse.ArgumentParser()
    racing.selection.add_arguments(parser)

    def names(*patterns):
        return [
            row.name for row in racing.selection.chosen_rows(parser, parser.parse_args(patterns))
        ]

    every = [row.name for row in racing.workloads.load()]
    assert names() == every
    assert names(every[-1], "conv-3x3*") == [
        *(n for n in every if n.startswith("conv-3x3")),
        every[-1],
    ]
    with pytest.raises(SystemExit):
        names("nothing")
    assert "matches nothing" in capsys.readouterr().err


def test_a_peer_that_fails_is_reported(racing):
    record = race_against(racing, lambda x: x[5])
    assert list(record["seconds"]) == ["convkit"]
    assert "numpy failed" in record["notes"][0]


def test_targets_take_the_right_peer_the_geometric_mean_and_the_worst_row(racing):
    records = [
        {"name": "a", "op": "conv", "seconds": {"convkit": 2, "prepared": 1, "torch": 8}},
        {
            "name": "b",
            "op": "conv",
            "seconds": {"convkit": 4, "prepared": 2, "torch": 4, "ncnn": 1},
        },
    ]
    assert racing.report.target_table(records).lines == [
        ("PreparedConv", "best", "2", "2.00", "1.30", "0.50", "0.90", "MISSED", "b"),
        ("conv", "torch", "2", "2.00", "1.50", "1.00", "0.80", "met", "b"),
    ]
