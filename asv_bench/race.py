"""Race convkit against other libraries, on equal threads, after checking that the answers agree.

python asv_bench/race.py                              every row, in about two minutes
python asv_bench/race.py 'conv-3x3*' --peers torch    some rows, one peer
python asv_bench/race.py --sections all               the rows and every other section

The peers come with the "race" extra. The exit status is 1 if any answers disagree.
"""

import argparse
import json
import os
import sys
from pathlib import Path

from racing import peers, selection

SECTIONS = (
    "rows",
    "resnet",
    "tiny",
    "dtypes",
    "threads",
    "scale",
    "inputs",
    "others",
)
NEIGHBOURS = ("alternate", "spin", "lengths", "margins", "interrupt")
SECTIONS += NEIGHBOURS


def parse():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    selection.add_arguments(parser)
    add = parser.add_argument
    listed = {"metavar": "NAME", "help": "any of: %(choices)s"}
    add("--sections", nargs="+", choices=(*SECTIONS, "all"), default=["rows"], **listed)
    add("--peers", nargs="*", choices=peers.NAMES, default=peers.NAMES, **listed)
    add("--threads", type=int, help="for every library; by default, all that convkit would use")
    add("--json", type=Path, help="write the results here")
    add("--markdown", type=Path, help="write the tables here")
    add("--chart", type=Path, help="draw the rows' ratios here (.png or .svg)")
    return parser, parser.parse_args()


def run_rows(rows, settings):
    from racing import contest, report

    table, records = report.row_table(settings.peers), []
    for row in rows:
        record = contest.race(row, settings)
        contest.add_share(record, row, settings.threads)
        report.add_row(table, record)
        records.append(record)
    for record in records:
        for note in record["notes"]:
            print(f"{record['name']}: {note}")
    return records, [table, report.target_table(records)]


def main():
    parser, args = parse()
    if args.threads:
        os.environ["OMP_NUM_THREADS"] = str(args.threads)
    try:
        loaded = peers.load(args.peers)
    except ModuleNotFoundError as error:
        parser.error(f'{error}. Run `pip install ".[race]"`, or choose fewer --peers.')
    import convkit as ck
    from racing import contest, machine, neighbours, report, sections

    rows = selection.chosen_rows(parser, args)
    records, tables = [], []
    with ck.config(threads=args.threads):
        facts = machine.describe(loaded)
        print(*(f"{name + ':':17}{value}" for name, value in facts.items()), sep="\n")
        settings = contest.Settings(loaded, int(facts["threads"]), args.seconds)
        try:
            for name in SECTIONS if "all" in args.sections else args.sections:
                if name == "rows":
                    records, made = run_rows(rows, settings)
                    tables += made
                else:
                    module = neighbours if name in NEIGHBOURS else sections
                    tables.append(getattr(module, name)(rows, settings))
        except contest.Disagreement as error:
            sys.exit(f"The answers disagree. {error}")

    if args.json:
        listed = {table.title: [table.columns, *table.lines] for table in tables}
        results = {"machine": facts, "rows": records, "tables": listed}
        args.json.write_text(json.dumps(results, indent=1) + "\n")
    if args.markdown:
        args.markdown.write_text("\n".join(table.markdown() for table in tables))
    if args.chart and records:
        report.chart(records, args.chart)


if __name__ == "__main__":
    main()
