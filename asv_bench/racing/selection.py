"""The arguments by which a race is told its rows. Importing this does not import convkit."""

import fnmatch
from pathlib import Path


def add_arguments(parser):
    add = parser.add_argument
    add("patterns", nargs="*", default=["*"], help="rows to run, by name or shell pattern")
    add("--workloads", type=Path, default=Path(__file__).parents[1] / "workloads.jsonl")
    add("--seconds", type=float, default=1.0, help="time spent measuring one row (default 1)")


def chosen_rows(parser, args):
    """The rows that the parsed `args` name. It is a usage error if there are none."""
    from benchmarks import workloads

    rows = [
        row
        for row in workloads.load(args.workloads)
        if any(fnmatch.fnmatch(row.name, pattern) for pattern in args.patterns)
    ]
    if not rows:
        parser.error(f"no row of {args.workloads} matches {' or '.join(args.patterns)}")
    return rows
