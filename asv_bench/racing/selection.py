"""The arguments by which a race is told its rows. Importing this does not import convkit."""

import fnmatch
from pathlib import Path


def add_arguments(parser):
    add = parser.add_argument
    add("patterns", nargs="*", default=["*"], help="rows to run, by name or shell pattern")
    add("--workloads", type=Path, default=Path(__file__).parents[1] / "workloads.jsonl")
    add("--seconds", type=float, default=1.0, help="to measure one row (default 1); 0 to check")


def chosen_rows(parser, args, rows=None):
    """Those of `rows`, or of the workloads file, that `args` name. None is a usage error."""
    from benchmarks import workloads

    rows = workloads.load(args.workloads) if rows is None else rows
    chosen = [row for row in rows if any(fnmatch.fnmatch(row.name, p) for p in args.patterns)]
    if not chosen:
        names = ", ".join(row.name for row in rows)
        parser.error(f"no row matches {' or '.join(args.patterns)}. The rows are {names}")
    return chosen
