"""The command line: ``convkit explain`` and ``convkit info``."""

import argparse
import json
import re
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from convkit import Geometry, __version__, conventions, show_config
from convkit._args.padding import PADDING_NAMES
from convkit._ops.info import configuration
from convkit.geometry._explain import unread_cells

__all__ = ["main"]

_EXAMPLES = """examples:
  convkit explain 224x224 --kernel 7 --stride 2 --padding same
  convkit explain 10x12 -k 3x5 -p 0:1,2 --ceil-mode --plot windows.png"""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"convkit: error: {' '.join(message.split())}\n")


def _sizes(text: str) -> list[int]:
    try:
        return [int(part) for part in re.split("[x,]", text.lower())]
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not like 3, 3x5 or 3,5") from None


def _per_axis(text: str) -> int | list[int]:
    sizes = _sizes(text)
    return sizes[0] if len(sizes) == 1 else sizes


def _padding(text: str) -> Any:
    if text[:1].isalpha():
        return text
    if ":" not in text:
        return _per_axis(text)
    try:
        entries = [[int(side) for side in part.split(":")] for part in re.split("[x,]", text)]
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not like same, 1, 1,2 or 0:1,2:3") from None
    return [entry[0] if len(entry) == 1 else entry for entry in entries]


def _parser() -> _Parser:
    parser = _Parser(prog="convkit", description="Inspect window geometry, and this installation.")
    parser.add_argument("--version", action="version", version=f"convkit {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="{explain,info}")
    explain = commands.add_parser(
        "explain",
        help="show the shapes, pads and unread cells of a window, and other frameworks' answers",
        description="Sizes are one number for every axis, or one for each, as in 3x5 or 3,5.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = explain.add_argument
    add("shape", type=_sizes, nargs="+", help="the input's spatial lengths, such as 224x224")
    add("-k", "--kernel", "--kernel-size", type=_per_axis, required=True, help="taps in a window")
    add("-s", "--stride", type=_per_axis, default=1, help="distance between windows (default 1)")
    add("-d", "--dilation", type=_per_axis, default=1, help="distance between taps (default 1)")
    add(
        "-p",
        "--padding",
        type=_padding,
        default=0,
        help=f"{', '.join(PADDING_NAMES)}; or amounts, with LOW:HIGH for unequal ends (default 0); "
        "write a negative one as --padding=-1:0",
    )
    add("--ceil-mode", action="store_true", help="keep a last window that hangs over the end")
    add("--json", action="store_true", help="print JSON instead of text")
    add("--plot", metavar="FILE", help="also save a picture, such as windows.png or windows.svg")
    info = commands.add_parser("info", help="show the build, instruction set, threads and GPU")
    info.add_argument("--json", action="store_true", help="print JSON instead of text")
    return parser


def _explain(args: argparse.Namespace) -> str:
    shape = [n for part in args.shape for n in part]
    options = {key: getattr(args, key) for key in ("stride", "padding", "dilation", "ceil_mode")}
    g = Geometry(shape, args.kernel, **options)
    table = conventions.compare(shape, args.kernel, **options)
    if args.plot is not None:
        from convkit.plot._figure import detached

        detached(g).savefig(args.plot, dpi=150)
    if not args.json:
        return f"{g.explain()}\n\n{table}"
    fields = ("spatial_shape", "kernel_size", "stride", "dilation", "ceil_mode", "pads")
    return json.dumps(
        {
            **{field: getattr(g, field) for field in (*fields, "output_shape")},
            "unread": [unread_cells(axis) for axis in g._axes],
            "frameworks": {name: outcome._asdict() for name, outcome in table.items()},
        }
    )


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line. Bad arguments get one line on stderr, and exit status 2."""
    parser = _parser()
    args = parser.parse_args(argv)
    if args.command == "explain":
        try:
            text = _explain(args)
        except (ValueError, TypeError, ImportError, OSError, MemoryError) as error:
            parser.error(str(error))
        print(text)
    elif args.json:
        print(json.dumps(configuration()))
    else:
        show_config()
    return 0


if __name__ == "__main__":
    sys.exit(main())
