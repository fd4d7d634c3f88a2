"""``convkit explain`` and ``convkit info``."""

import contextlib
import json
import os
import shlex
import subprocess
import sys

import pytest

import convkit as ck
from convkit.__main__ import main


@pytest.fixture
def explained(capsys):
    """The JSON that a command line prints, with nothing on stderr."""

    def explained(line):
        assert main(["explain", "--json", *shlex.split(line)]) == 0
        out, err = capsys.readouterr()
        assert err == ""
        return json.loads(out)

    return explained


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
def test_explain_as_json(explained, line, pads, output, unread):
    facts = explained(line)
    assert (facts["pads"], facts["output_shape"], facts["unread"]) == (pads, output, unread)
    assert facts["frameworks"]["jax"]["pads"] == pads


SPELLINGS = {
    "9x8 -k 3": [
        "-k 3 9 8",
        "-k3 9 8",
        "-k=3 9,8",
        "--kernel=3 9X8",
        "-k 3 -- 9 8",
        "-k 3 -s 1 9 8",
        "-k 3 --j 9 8",
        "9x8 --k 3",
        "9x8 --kern 3",
        "9x8 --kernel- 3",
        "9x8 --kernel-size 3",
        "9x8 --kernel_size 3",
        "'(9, 8)' -k 3",
        "(9, 8) -k 3",
        "-k 3 [9, 8]",
        "[9 8] -k 3",
        "'9 8' -k 3",
        "9, 8 -k 3",
        "9×8 -k 3",
        "-k 3 9 x 8",
        "torch.Size([9, 8]) -k 3",
        "-k 3 'torch.Size([9, 8])'",
    ],
    "9 -k 3 -s 2": ["-k 3 -s 2 9", "-k 3 9 --str 2", "(9,) -k (3,) --s [2]"],
    "3x9x8 -k 3": ["-k 3 3 9 8", "-k 3 3 9x8"],
    "9x8 -k 3x2 -s 2x1 -d 1x2": [
        "9 8 -k 3 2 -s 2 1 -d 1 2",
        "9 8 -k3 2 --stride=2 1 --dil 1 2",
        "-k 3,2 9 8 -s 2 1 -d 1×2",
        "-k (3, 2) 9 8 -s [2, 1] -d torch.Size([1, 2])",
        "--kernel_size=(3, 2), --stride=(2, 1), --dilation=(1, 2) (9, 8)",
    ],
    "9x8 -k 3 -p 1,2": ["9x8 -k 3 -p (1, 2)", "9x8 -k 3 --pad 1 2", "-k 3 --pa 1x2 9 8"],
    "9x8 -k 3 -p 0:1,2:3": ["9x8 -k 3 -p ((0, 1), (2, 3))", "9x8 -k 3 -p 0:1 2:3"],
    "9 -k 3 --padding=-1:0": ["9 -k 3 -p -1:0", "9 -k 3 -p (-1, 0)", "9 -k 3 -p [[ -1, 0]]"],
    "9 -k 3 -p same": ["-k 3 -p same 9"],
    "9 -k 2 -s 2 --ceil-mode": [f"-k 2 -s 2 {word} 9" for word in ("--c", "--ceil", "--ceil_mode")],
}


@pytest.mark.parametrize(
    ("plain", "line"), [(plain, line) for plain, lines in SPELLINGS.items() for line in lines]
)
def test_spellings(explained, plain, line):
    assert explained(line) == explained(plain)


def test_one_kernel_size_still_serves_four_axes(explained):
    assert explained("4x3x9x8 -k 3 -p 1")["output_shape"] == [4, 3, 9, 8]


@pytest.mark.parametrize(
    "line",
    [
        "224x224 -k 7 -s 2 -p 3 --then -k 3 -s 2 -p 1",
        "-k 7 -s 2 -p 3 224 224 --json --then -p 1 -s 2 -k 3",
        "(224, 224) -k 7 7 -s 2 -p 3 --then --kernel_size 3 3 -s 2 -p 1 1 --json",
    ],
)
def test_then_as_json(explained, line):
    facts = explained(line)
    totals = [facts[key] for key in ("output_shape", "receptive_field", "stride")]
    assert totals == [[56, 56], [11, 11], [4, 4]]
    assert facts["layers"] == [explained("224x224 -k7 -s2 -p3"), explained("112x112 -k3 -s2 -p1")]


def test_then_explains_a_stack_whose_layers_share_no_option(capsys):
    main(shlex.split("explain 20 -k 3 -s 2 -d 2 -p 1 --ceil --then -k 2"))
    first = {"kernel_size": 3, "stride": 2, "dilation": 2, "padding": 1, "ceil_mode": True}
    stack = ck.geometry.Stack((20,), [first, {"kernel_size": 2}])
    assert capsys.readouterr() == (stack.explain() + "\n", "")


def test_a_repeated_kernel_warns_and_the_last_counts(capsys):
    main(shlex.split("explain 9 -k 5 --kernel 3 --json"))
    out, err = capsys.readouterr()
    assert json.loads(out)["kernel_size"] == [3]
    assert "--then" in err and err.count("\n") == 1


def test_a_whole_shape_that_fits_the_window_warns_and_keeps_its_meaning(capsys):
    main(shlex.split("explain 1x3x224x224 -k 7 -s 2 -p 3 --json"))
    out, err = capsys.readouterr()
    assert json.loads(out)["output_shape"] == [1, 2, 112, 112]
    assert "batch and channel" in err and err.count("\n") == 1


@pytest.mark.parametrize(
    ("line", "name", "content"),
    [
        ("4x4 -k 3 --plot g.png", "g.png", b"\x89PNG"),
        ("--pl a_(b -k 3 4", "a_(b.png", b"\x89PNG"),
        ("6 -k 3 --plot=g.SVG --then -k 3", "g.SVG", b"receptive field 5"),
    ],
)
def test_explain_saves_a_picture(monkeypatch, tmp_path, line, name, content):
    monkeypatch.chdir(tmp_path)
    main(["explain", *line.split()])
    assert content in (tmp_path / name).read_bytes()


def test_without_latex_an_earlier_picture_is_kept(capsys, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    (picture := tmp_path / "g.pgf").write_text("earlier")
    with pytest.raises(SystemExit, match="2"):
        main(["explain", "4", "-k", "3", "--plot", str(picture)])
    err = capsys.readouterr().err
    assert "latex" in err and err.count("\n") == 1
    assert picture.read_text() == "earlier"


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
        ("explain 8 -k 3 --plot ''", "names no file"),
        ("explain 8 -k 3 --plot ./", "names no file"),
        ("explain 8 -k 3 --plot", "expected one argument"),
        ("explain 8 -k", "expected one argument"),
        ("explain 8 -k 3 --groups 2", "unrecognized arguments: --groups"),
        ("explain 8 -k 3 --p 1", "ambiguous"),
        ("explain (8, 8 -k 3", "'(8, 8'"),
        ("explain 8x8 -k ((3, 3), 3)", "'((3, 3), 3)'"),
        ("explain 8x8 -k (3,)", "1 entries"),
        ("explain 8x8 -k 3 -p (1, 1, 2, 2)", "pairs"),
        ("explain -k 3 3 3 -s 2 224", "'224' is left over"),
        ("explain -k 3 3 --json 8x8", "shape was read as '3'"),
        ("explain -k 3 3 (8, 8)", "more than one shape"),
        ("explain -k 3 3 8, 8", "more than one shape"),
        ("explain 1x3x224x224 -k 3x3", "leave out the batch and channel"),
        ("explain torch.Size([1, 3, 224, 224]) -k 3 3 -p 1", "leave out the batch and channel"),
        ("explain 1x3x224x224 -k 7", "leave out the batch and channel"),
        ("explain 1x80x3000 -k (3,) --then -k 3", "leave out the batch and channel"),
        ("explain 224x224x3 -k 7", "leave out the batch and channel"),
        ("explain 1x3x224x224 -k 7 -s 2 -p 3 --then -k 3", "leave out the batch and channel"),
        ("explain 16x24x24 -k 3x3x3 --then -k 3x3", "In layer 1"),
        ("explain 8x8 -k 3 --ceil_mode True", "'True' is no size"),
        ("explain 8x8 -k 3 then -k 2", "'then' is no size"),
        ("explain 8x8 -k 3 -p same valid", "'valid' is no size"),
        ("explain 8x8 -k 3 -p 0:1", "0:1,0:1"),
        ("explain 8x8 -k 3 -p reflect", "changes no shape"),
        ("explain 8 -k 3 --then", "layer 1 has no -k"),
        ("explain 8 --then -k 3", "layer 0 has no -k"),
        ("explain 8 -k 3 -s 4 --then -k 3", "layer 1, whose input is (2,)"),
        ("explain 2 -k 3 -k 3", "spans 3"),
    ],
)
def test_bad_arguments_get_one_line_and_status_2(capsys, monkeypatch, tmp_path, line, fragment):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit) as caught:
        main(shlex.split(line))
    out, err = capsys.readouterr()
    assert (caught.value.code, out, err.count("\n")) == (2, "", 1)
    assert fragment in err
    assert not list(tmp_path.iterdir())


def test_help_comes_before_any_complaint(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(shlex.split("explain -k 3 3 -s 2 8x8 --help"))
    assert "--then" in capsys.readouterr().out


@pytest.mark.parametrize(
    "line", ["explain 8 -k 3", "explain --help", "info", "info --json", "--help", "--version"]
)
def test_a_closed_pipe_ends_quietly(capsys, line):
    reader, writer = os.pipe()
    os.close(reader)
    # Closing the stream flushes it, as Python's exit does.
    with open(writer, "w") as pipe, contextlib.redirect_stdout(pipe):
        assert main(line.split()) == 141
    assert capsys.readouterr().err == ""


def test_info(capsys, tmp_path):
    main(["info", "--json"])
    facts = json.loads(capsys.readouterr().out)
    command = [sys.executable, "-m", "convkit", "info"]
    text = subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, text=True).stdout
    assert [line.split(":")[0] for line in text.splitlines()] == list(facts)
    assert {"instruction set", "OpenMP", "threads"} <= set(facts)
