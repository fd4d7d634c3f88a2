"""The race's checks and arithmetic. Nothing here depends on a measured time."""

import argparse
import dataclasses
import importlib
import itertools
import math
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from convkit import reference


@pytest.fixture
def racing(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent.parent / "asv_bench")
    names = (
        "benchmarks.filter_rows",
        "benchmarks.networks",
        "benchmarks.step_rows",
        "benchmarks.workloads",
        "racing.contest",
        "racing.peers",
        "racing.report",
        "racing.selection",
        "racing.training",
        "racing.windows",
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
        ("PreparedConv", "best", "2", "2.00", "2.00", "0.50", "0.95", "MISSED", "b"),
        ("conv", "torch", "2", "2.00", "1.50", "1.00", "0.80", "met", "b"),
    ]


def test_a_layer_stands_by_its_prepared_call_where_it_has_one(racing):
    records = [
        {"name": "a", "op": "conv_transpose", "seconds": {"convkit": 9, "prepared": 1, "ncnn": 4}},
        {"name": "b", "op": "conv_grad_weight", "seconds": {"convkit": 2, "openvino": 2}},
    ]
    assert racing.report.target_table(records, "layers").lines == [
        ("real layers", "best", "2", "2.00", "1.40", "1.00", "0.95", "met", "b")
    ]


@pytest.mark.parametrize(
    ("x", "layout"), [((2, 4, 3, 5), "channels_first"), ((2, 3, 5, 4), "channels_last")]
)
def test_peers_meet_a_transposed_row_as_a_gradient(racing, x, layout):
    row = racing.workloads.Row("up", "conv_transpose", x, (4, 3), 6, 2, 1, 2, 2, layout)

    def entries(asked, operands, threads):
        assert (asked.op, asked.channels, asked.spatial) == ("conv_grad_input", 6, (9, 11))
        yield racing.peers.Entry("how", asked.call(operands))

    settings = racing.contest.Settings({"torch": SimpleNamespace(entries=entries)}, 1, 0)
    record = racing.contest.race(row, settings)
    assert (set(record["seconds"]), record["notes"]) == ({"convkit", "prepared", "torch"}, [])
    assert record["flops"] == 2 * math.prod(x) * 3 * 12


def test_the_networks_have_their_published_sizes(racing):
    def weights(network):
        rows = (layer.row for layer in network.layers if layer.row.op == "conv")
        # A folded norm leaves one number a filter of its two, and the classifier has no norm.
        return sum(math.prod(row.w_shape) + 2 * row.filters for row in rows) - 1000

    assert weights(racing.networks.RESNET50) == 25_557_032
    assert weights(racing.networks.MOBILENET_V2) == 3_504_872
    assert racing.networks.WHISPER_FRONT.shapes["second"] == (1, 384, 1500)


def test_a_network_s_layers_read_what_they_name(racing):
    net = racing.networks.Network("block", (1, 2, 6))
    net.append("shortcut", 3, 1)
    net.append("branch", 3, 3, (0, 1), source="x", add="shortcut")
    shortcut, branch = (
        reference.conv(net.input(), *layer.parameters(), padding="same") for layer in net.layers
    )
    last = np.moveaxis(net.call("channels_last")(), -1, 1)
    for y in (net.call()(), last, net.layer_calls()["branch"]()):
        racing.contest.check(y, np.clip(branch + shortcut, 0, 1), "the reference")


def test_integers_may_differ_by_the_stated_levels_and_borders_only_if_left_out(racing):
    check, ours = racing.contest.check, np.full(1000, 60000, np.uint16)
    check(ours, ours + 2, "peer", levels=2)
    theirs = ours.copy()
    theirs[0] += 3
    check(ours, theirs, "peer", region=(slice(1, -1),))
    for options in ({}, {"levels": 2}, {"region": (slice(5),)}, {"region": (slice(0),)}):
        with pytest.raises(racing.contest.Disagreement):
            check(ours, theirs, "peer", **options)


def test_a_slow_peer_is_called_once_unless_it_is_the_fastest(racing, monkeypatch):
    row, clock, calls = racing.workloads.Row("row", "pad", (1, 1, 3, 3)), [0], []
    monkeypatch.setattr(racing.contest, "time", SimpleNamespace(perf_counter=lambda: clock[0]))

    def peer(seconds):
        def call():
            calls.append(seconds)
            clock[0] += seconds
            return row.operands()[0]

        return SimpleNamespace(entries=lambda *_: [racing.peers.Entry(f"in{seconds}", call)])

    peers = {"scipy": peer(9), "opencv": peer(2)}
    record = racing.contest.race(row, racing.contest.Settings(peers, 1, 0, patience=1))
    assert calls.count(9) == 1 < calls.count(2)
    record["seconds"] |= {"convkit": 0.5, "opencv": 2}
    table = racing.report.filter_table([*peers, "diplib"])
    racing.report.add_filter(table, record)
    assert table.lines == [("row", "500.0", "~9000.0", "2000.0", "-", "4.00", "opencv in2")]


def test_the_filters_target_covers_every_row(racing):
    seconds = {"convkit": 1, "scipy": 9, "bottleneck": 3}
    records = [{"name": r.name, "op": r.op, "seconds": seconds} for r in racing.filter_rows.load()]
    records[1]["seconds"] = {"convkit": 1, "diplib": 0.5}
    mean = f"{3 / 6 ** (1 / len(records)):.2f}"
    assert racing.report.target_table(records, "filters").lines == [
        ("ndimage", "best", "25", mean, "2.50", "0.50", "0.70", "MISSED", records[1]["name"])
    ]


def test_a_filter_row_s_operands(racing):
    make = racing.filter_rows.FilterRow
    x, kernel = make("row", "correlate", (64, 64), "uint8", size=5).operands()
    assert (x.dtype, x.min(), x.max()) == (np.uint8, 0, 255)
    assert kernel.sum() == pytest.approx(1)
    assert np.linalg.matrix_rank(kernel) == 5
    assert make("row", "maximum_filter", (9, 9), radius=2).footprint().sum() == 13
    assert make("row", "maximum_filter", (9, 9, 9), size=3).footprint().sum() == 27
    rgb = make("row", "gaussian_filter", (99, 99, 3), sigma=1.5, axes=(0, 1)).shrunken()
    assert (rgb.window, rgb.x) == ((13, 13, 1), (28, 28, 3))
    with pytest.raises(ValueError, match="odd size"):
        make("row", "median_filter", (9, 9), size=4)


def test_scipy_agrees_on_each_kind_of_filter_row(racing, monkeypatch):
    pytest.importorskip("scipy.ndimage")
    monkeypatch.setattr(racing.contest.timing, "settle", lambda: None)
    settings = racing.contest.Settings(racing.peers.load(["scipy"], "racing.peers.filters"), 1, 0)
    small = (row.shrunken() for row in racing.filter_rows.load() if row.side <= 13)
    for _, (row, *_) in itertools.groupby(small, lambda row: (row.op, bool(row.radius))):
        record = racing.contest.race(row, settings)
        assert (set(record["seconds"]), record["notes"]) == ({"convkit", "scipy"}, [])


def test_windows_judges_only_the_chosen_rows(racing, monkeypatch):
    def interleave(calls, seconds):
        assert [call().shape for call in calls.values()] == [(4, 4)] * 2
        return {side: side / 1e3 for side in calls}

    monkeypatch.setattr(racing.windows.timing, "interleave", interleave)
    (row,) = (row for row in racing.windows.ROWS if row.name == "side-variance")
    rows = [dataclasses.replace(row, x=(4, 4), size=41)]
    (table,) = racing.windows.tables(rows, racing.contest.Settings({}, 1, 0))
    assert table.lines == [("side-variance", "21", "21.0", "41", "41.0", "1.95", "2", "met")]


def test_compiled_steps_race_only_when_asked_for(racing):
    def names(*patterns):
        return {row.name for row in racing.training.offered(patterns)}

    assert names("*compiled") - names("*", "step-*") == {r.name for r in racing.step_rows.COMPILED}


def fake_step_row(racing, name, **answers):
    """A row whose sides give these losses and gradients."""

    def step(side):
        return racing.step_rows.Step(name, lambda: list(map(np.array, answers[side])))

    return SimpleNamespace(name=name, peers=tuple(answers)[1:], step=step)


@pytest.mark.parametrize(
    ("theirs", "what"), [((1.01, [2.0, 3.0]), "the loss"), ((1.0, [2.0, 3.3]), "gradient 0")]
)
def test_steps_that_disagree_are_not_timed(racing, theirs, what):
    row = fake_step_row(racing, "step-unet", convkit=(1.0, [2.0, 3.0]), torch=theirs)
    with pytest.raises(racing.contest.Disagreement, match=f"step-unet: {what} of torch"):
        racing.training._steps([row], racing.contest.Settings({}, 1, 0))


def test_steps_are_judged_by_group_against_the_fastest_peer(racing, monkeypatch):
    times = {"step-unet": (1, 9, 10), "step-jax": (1, 3, 1), "step-unet-last": (2, 1, 4)}
    monkeypatch.setattr(
        racing.training.timing,
        "interleave",
        lambda calls, _: dict(zip(calls, times[calls["convkit"]])),
    )
    same = dict.fromkeys(("convkit", "a", "b"), (1.0, [2.0]))
    rows = [fake_step_row(racing, name, **same) for name in times]
    steps, means = racing.training._steps(rows, racing.contest.Settings({}, 1, 0))
    assert [line[2] for line in steps.lines] == ["a", "b", "a"]
    assert means.lines == [
        ("plain", "2", "3.00", "2.00", "1.00", "1.00", "met", "step-jax"),
        ("channels_last", "1", "0.50", "2.00", "0.50", "1.00", "MISSED", "step-unet-last"),
    ]
