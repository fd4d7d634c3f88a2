"""``convkit explain`` and ``convkit info``."""

import json
import subprocess
import sys

import pytest

from convkit.__main__ import main


def test_explain_shows_sizes_unread_cells_and_frameworks(capsys):
    assert main(["explain", "8x9", "-k", "3", "-s", "2"]) == 0
    text = capsys.readouterr().out
    assert "-> output (3, 4)" in text
    assert "unread: cell 7" in text
    assert all(name in text for name in ("torch", "onnx", "jax", "tensorflow", "cntk", "migraphx"))


@pytest.mark.parametrize(
    ("line", "pads", "output", "unread"),
    [
        ("224x224 --kernel 7 --stride 2 --padding SAME", [[2, 3]] * 2, [112, 112], [[], []]),
        ("8 9 -k 3,2 -s 2 -p 0,1", [[0, 0], [1, 1]], [3, 5], [[7], []]),
        ("8,9 -k 3 -p 0:1,2", [[0, 1], [2, 2]], [7, 11], [[], []]),
        ("8 -k 2 -s 2 --padding=-1:0 --ceil-mode", [[-1, 0]], [4], [[0]]),
        ("5 -k 2 -d 2 -s 2", [[0, 0]], [2], [[1, 3]]),
        ("10000000000 -k 1", [[0, 0]], [10**10], [None]),
    ],
)
def test_explain_as_json(capsys, line, pads, output, unread):
    main(["explain", "--json", *line.split()])
    facts = json.loads(capsys.readouterr().out)
    assert (facts["pads"], facts["output_shape"], facts["unread"]) == (pads, output, unread)
    assert facts["frameworks"]["jax"]["pads"] == pads


def test_explain_saves_a_picture(tmp_path):
    main(["explain", "6x6", "-k", "3", "--plot", str(tmp_path / "g.png")])
    assert (tmp_path / "g.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("line", "fragment"),
    [
        ("", "required"),
        ("frobnicate", "invalid choice"),
        ("explain 8", "--kernel"),
        ("explain 8.5 -k 3", "'8.5'"),
        ("explain 2 -k 3", "spans 3"),
        ("explain 8 -k 3 -s 0", "stride"),
        ("explain 8x8 -k 3x3x3", "kernel_size"),
        ("explain 8 -k 3 -p nice", "'nice'"),
        ("explain 8 -k 3 -p 1:a", "'1:a'"),
        ("explain 8 -k 3 -p 1:2:3", "(low, high)"),
        ("explain 8 -k 3 --plot missing/g.png", "missing"),
        ("explain 8 -k 3 --plot g.nonsense", "nonsense"),
    ],
)
def test_bad_arguments_get_one_line_and_status_2(capsys, monkeypatch, tmp_path, line, fragment):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit) as caught:
        main(line.split())
    out, err = capsys.readouterr()
    assert (caught.value.code, out, err.count("\n")) == (2, "", 1)
    assert fragment in err


def test_info(capsys, tmp_path):
    main(["info", "--json"])
    facts = json.loads(capsys.readouterr().out)
    command = [sys.executable, "-m", "convkit", "info"]
    text = subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, text=True).stdout
    assert [line.split(":")[0] for line in text.splitlines()] == list(facts)
    assert {"instruction set", "OpenMP", "threads"} <= set(facts)
