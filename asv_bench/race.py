"""Race convkit against other libraries, on equal threads, after checking that the answers agree.

python asv_bench/race.py                              every row, in about two minutes
python asv_bench/race.py 'conv-3x3*' --peers torch    some rows, one peer
python asv_bench/race.py --sections layers networks   real networks' layers, and whole networks
python asv_bench/race.py --sections filters windows   convkit.ndimage, in about four minutes
python asv_bench/race.py --sections training          whole steps in torch and JAX
python asv_bench/race.py --sections all               the rows and every other section

The peers come with the "race" extra. The exit status is 1 if any answers disagree.
"""

import argparse
import dataclasses
import json
import os
import sys
from pathlib import Path

from racing import peers, selection

SECTIONS = (
    "rows",
    "layers",
    "networks",
    "resnet",
    "masked",
    "tiny",
    "dtypes",
    "threads",
    "scale",
    "inputs",
    "others",
)
NEIGHBOURS = ("alternate", "spin", "lengths", "margins", "interrupt")
FILTERS = ("filters", "windows")
SECTIONS += (*NEIGHBOURS, *FILTERS, "training")


def parse():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    selection.add_arguments(parser)
    add = parser.add_argument
    listed = {"metavar": "NAME", "help": "any of: %(choices)s"}
    add("--sections", nargs="+", choices=(*SECTIONS, "all"), default=["rows"], **listed)
    names = tuple(dict.fromkeys(peers.NAMES + peers.FILTER_NAMES))
    add("--peers", nargs="*", choices=names, default=names, **listed)
    add("--layers", type=Path, default=Path(__file__).with_name("layers.jsonl"))
    add("--filters", type=Path, default=Path(__file__).with_name("filters.jsonl"))
    add("--shrink", action="store_true", help="check the filters and training on small arrays")
    add("--threads", type=int, help="for every library; by default, all that convkit would use")
    add("--json", type=Path, help="write the results here")
    add("--markdown", type=Path, help="write the tables here")
    add("--chart", type=Path, help="draw the rows' ratios here (.png or .svg)")
    return parser, parser.parse_args()


def load_peers(args, sections):
    """The peers of the layers, and those of the filters. Each is loaded only if it will race."""
    fewer = {"training": ("torch",), "networks": ("onnxruntime",)}
    fewer |= dict.fromkeys(("masked", *FILTERS), ())
    layers = {name for section in sections for name in fewer.get(section, peers.NAMES)}
    filters = peers.FILTER_NAMES if "filters" in sections else ()
    return (
        peers.load(name for name in args.peers if name in layers),
        peers.load((name for name in filters if name in args.peers), "racing.peers.filters"),
    )


def rows_by_section(parser, args, sections):
    """The rows that the patterns choose for each section."""
    from benchmarks import filter_rows, networks, workloads
    from racing import training, windows

    own = {
        "filters": filter_rows.load(args.filters),
        "windows": windows.ROWS,
        "training": training.offered(args.patterns),
    }
    if args.shrink:
        own = {name: [row.shrunken() for row in rows] for name, rows in own.items()}
    own |= {"layers": workloads.load(args.layers), "networks": networks.NETWORKS}
    default = workloads.load(args.workloads)
    offered = {name: own.get(name, default) for name in sections}
    every = list(dict.fromkeys(row for rows in offered.values() for row in rows))
    chosen = selection.chosen_rows(parser, args, every)
    return {name: [row for row in rows if row in chosen] for name, rows in offered.items()}


def print_notes(records):
    for record in records:
        for note in record["notes"]:
            print(f"{record['name']}: {note}")


def run_rows(section, rows, settings):
    from racing import contest, report

    table, records = report.row_table(settings.peers, section), []
    for row in rows:
        record = contest.race(row, settings)
        contest.add_share(record, row, settings.threads)
        report.add_row(table, record)
        records.append(record)
    print_notes(records)
    return records, [table, report.target_table(records, section)]


def run_filters(rows, settings):
    from racing import contest, report

    table, records = report.filter_table(settings.peers), []
    for row in rows:
        records.append(contest.race(row, settings))
        report.add_filter(table, records[-1])
    print_notes(records)
    return records, [table, report.target_table(records, "filters")]


def run_section(name, rows, settings, filter_peers):
    """The section's records, which the chart draws, and its tables."""
    from racing import neighbours, networks, sections, training, windows

    if name in ("rows", "layers"):
        return run_rows(name, rows, settings)
    if name == "networks":
        return [], [networks.table(rows, settings)]
    if name == "filters":
        return run_filters(rows, dataclasses.replace(settings, peers=filter_peers, patience=0.5))
    if name == "windows":
        return [], windows.tables(rows, settings)
    if name == "training":
        return [], training.tables(rows, settings)
    return [], [getattr(neighbours if name in NEIGHBOURS else sections, name)(rows, settings)]


def main():
    parser, args = parse()
    sections = SECTIONS if "all" in args.sections else args.sections
    if args.threads:
        os.environ["OMP_NUM_THREADS"] = str(args.threads)
    try:
        layer_peers, filter_peers = load_peers(args, sections)
    except ModuleNotFoundError as error:
        parser.error(f'{error}. Run `pip install ".[race]"`, or choose fewer --peers.')
    import convkit as ck
    from racing import contest, machine, report

    chosen = rows_by_section(parser, args, sections)
    records, tables = {}, []
    with ck.config(threads=args.threads):
        facts = machine.describe(layer_peers | filter_peers)
        print(*(f"{name + ':':17}{value}" for name, value in facts.items()), sep="\n")
        settings = contest.Settings(layer_peers, int(facts["threads"]), args.seconds)
        try:
            for name, rows in chosen.items():
                if rows:
                    raced, made = run_section(name, rows, settings, filter_peers)
                    if raced:
                        records[name] = raced
                    tables += made
        except contest.Disagreement as error:
            sys.exit(f"The answers disagree. {error}")

    if args.json:
        listed = {table.title: [table.columns, *table.lines] for table in tables}
        rows = [record for raced in records.values() for record in raced]
        results = {"machine": facts, "rows": rows, "tables": listed}
        args.json.write_text(json.dumps(results, indent=1) + "\n")
    if args.markdown:
        args.markdown.write_text("\n".join(table.markdown() for table in tables))
    if args.chart and records:
        report.chart(records, args.chart)


if __name__ == "__main__":
    main()
