"""The commands and their options."""

import argparse
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from convkit import __version__
from convkit._args.padding import PADDING_NAMES
from convkit._cli import sizes
from convkit._cli.words import regrouped

_SIZES = """\
Sizes are one number for every axis, or one for each: 3x5, 3,5, "(3, 5)", "[3, 5]" or
"torch.Size([3, 5])". After the shape, 3 5 serves too. Options may be spelled as in Python,
such as --kernel_size."""
_EXAMPLES = """examples:
  convkit explain 224x224 --kernel 7 --stride 2 --padding same
  convkit explain 10x12 -k 3x5 -p 0:1,2 --ceil-mode --plot windows.png
  convkit explain 224x224 -k 7 -s 2 -p 3 --then -k 3 -s 2 -p 1"""
_JSON = "print JSON instead of text"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(message)


def _add_explain(explain: argparse.ArgumentParser) -> None:
    """The layers' options gather in `settings` as (argument, value), with None for ``--then``."""
    add = explain.add_argument

    def setting(key: str, read: Callable[[str], Any], *names: str, **more: Any) -> None:
        more.update(dest="settings", action="append", metavar=names[1][2:].upper())
        add(*names, type=lambda text: (key, read(text)), **more)

    def switch(name: str, const: object, help: str) -> None:
        add(name, dest="settings", action="append_const", const=const, help=help)

    add("shape", type=sizes.lengths, nargs="+", help="the input's spatial lengths, such as 224x224")
    kernel = "-k", "--kernel", "--kernel-size"
    setting("kernel_size", sizes.per_axis, *kernel, required=True, help="taps in a window")
    setting("stride", sizes.per_axis, "-s", "--stride", help="distance between windows (default 1)")
    setting(
        "dilation", sizes.per_axis, "-d", "--dilation", help="distance between taps (default 1)"
    )
    amounts = "amounts, with LOW:HIGH for unequal ends; negative ones crop (default 0)"
    names = ", ".join(PADDING_NAMES)
    setting("padding", sizes.padding, "-p", "--padding", help=f"{names}; or {amounts}")
    switch("--ceil-mode", ("ceil_mode", True), "keep a last window that hangs over the end")
    switch(
        "--then", None, "start another layer, which takes its own -k, -s, -d, -p and --ceil-mode"
    )
    add("--json", action="store_true", help=_JSON)
    add("--plot", metavar="FILE", help="also save a picture, such as windows.png or windows.svg")


def parse(words: Sequence[str]) -> argparse.Namespace:
    """The command and its options. Bad ones raise ValueError; help and the version exit."""
    parser = _Parser(prog="convkit", description="Inspect window geometry, and this installation.")
    parser.add_argument("--version", action="version", version=f"convkit {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="{explain,info}")
    explain = commands.add_parser(
        "explain",
        help="show the shapes, pads and unread cells of a window, and other frameworks' answers; "
        "or the shapes and receptive field of several layers",
        description=_SIZES,
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    _add_explain(explain)
    info = commands.add_parser("info", help="show the build, instruction set, threads and GPU")
    info.add_argument("--json", action="store_true", help=_JSON)
    if words and words[0] == "explain":
        words = ["explain", *regrouped(words[1:])]
    return parser.parse_args(words)
