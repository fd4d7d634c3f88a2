"""Tables of results, as text or Markdown, and the chart."""

import statistics
from typing import NamedTuple

from benchmarks.workloads import CONVOLUTIONS, POOLS
from racing.peers import FILTER_NAMES, NAMES


class Target(NamedTuple):
    work: str
    ops: tuple
    ours: str
    against: tuple
    mean: float
    worst: float


_FILTERS = ("gaussian_filter", "uniform_filter", "maximum_filter", "median_filter", "correlate")
_GRADIENTS = ("conv_grad_input", "conv_grad_weight")
# By section. A row that has no "prepared" call stands by its plain one.
TARGETS = {
    "rows": (
        Target("PreparedConv", ("conv",), "prepared", NAMES, 2.0, 0.95),
        Target("conv", ("conv",), "convkit", ("torch",), 1.5, 0.8),
        Target("gradients", _GRADIENTS, "convkit", ("torch",), 1.3, 0.9),
        Target("im2col, col2im, pad", ("im2col", "col2im", "pad"), "convkit", NAMES, 4.0, 1.2),
        Target("max_pool, avg_pool", POOLS, "convkit", NAMES, 3.0, 1.5),
    ),
    "layers": (Target("real layers", CONVOLUTIONS, "prepared", NAMES, 1.4, 0.95),),
    "filters": (Target("ndimage", _FILTERS, "convkit", FILTER_NAMES, 2.5, 0.7),),
}


class Table:
    """Prints each line as it arrives, and keeps the lines. The first column is a name."""

    def __init__(self, title, columns, first_width=24):
        self.title, self.columns, self.lines = title, columns, []
        self._widths = [max(len(column), 8) for column in columns[1:]]
        self._first_width = first_width
        print(f"\n{title}")
        self._print(columns)

    def _print(self, cells):
        rest = (cell.rjust(width) for cell, width in zip(cells[1:], self._widths))
        print(cells[0].ljust(self._first_width), *rest, sep="  ", flush=True)

    def add(self, *cells):
        self.lines.append(cells)
        self._print(cells)

    def markdown(self):
        rule = ["---"] + ["---:"] * (len(self.columns) - 1)
        rows = (f"| {' | '.join(cells)} |\n" for cells in (self.columns, rule, *self.lines))
        return f"{self.title}\n\n{''.join(rows)}"


def ms(seconds):
    return "-" if seconds is None else f"{seconds * 1e3:.{3 if seconds < 0.01 else 1}f}"


def verdict(met):
    return "met" if met else "MISSED"


def ratio(record, ours, against):
    """The time of the fastest of `against` over ours; None if none of them ran."""
    seconds = record["seconds"]
    theirs = [seconds[name] for name in against if name in seconds]
    return min(theirs) / seconds.get(ours, seconds["convkit"]) if theirs else None


def ratios(records, target):
    """The ratio of each row that a target covers."""
    covered = (record for record in records if record["op"] in target.ops)
    found = {record["name"]: ratio(record, target.ours, target.against) for record in covered}
    return {name: value for name, value in found.items() if value is not None}


def row_table(peers, section):
    columns = ["row", "convkit", "prepared", *peers, "vs torch", "vs best", "share of limit"]
    return Table(f"The {section}, in ms. Ratios are the peer's time over convkit's.", columns)


def add_row(table, record):
    seconds = record["seconds"]
    both = (ratio(record, "convkit", ("torch",)), ratio(record, "prepared", NAMES))
    table.add(
        record["name"],
        *(ms(seconds.get(name)) for name in table.columns[1:-3]),
        *("-" if value is None else f"{value:.2f}" for value in both),
        f"{record['share']:.0%} {record['limit']}",
    )


def filter_table(peers):
    columns = ["row", "convkit", *peers, "vs best", "fastest peer"]
    return Table("Filters, in ms. The ratio is the fastest peer's time over convkit's.", columns)


def add_filter(table, record):
    """A time from one call alone has a ~ before it."""
    seconds, methods = record["seconds"], record["methods"]
    best = min(methods, key=seconds.get, default=None)
    table.add(
        record["name"],
        *("~" * (n in record["timed_once"]) + ms(seconds.get(n)) for n in table.columns[1:-2]),
        f"{ratio(record, 'convkit', FILTER_NAMES):.2f}" if best else "-",
        f"{best} {methods[best]}" if best else "-",
    )


def target_table(records, section="rows"):
    columns = ["work", "against", "rows", "geo. mean", "target", "worst", "target", "result"]
    table = Table(f"Targets of the {section}", [*columns, "worst row"])
    for target in TARGETS[section]:
        found = ratios(records, target)
        if found:
            mean, worst = statistics.geometric_mean(found.values()), min(found, key=found.get)
            table.add(
                target.work,
                "torch" if target.against == ("torch",) else "best",
                str(len(found)),
                *(f"{value:.2f}" for value in (mean, target.mean, found[worst], target.worst)),
                verdict(mean >= target.mean and found[worst] >= target.worst),
                worst,
            )
    return table


def chart(records, path):
    """Draw each row's ratio as a bar from 1, on a logarithmic axis. `records` are by section."""
    from matplotlib.figure import Figure

    bars = [
        (target, ratios(raced, target))
        for section, raced in records.items()
        for target in TARGETS[section]
        if target.work != "conv"
    ]
    count = sum(len(found) for _, found in bars)
    figure = Figure(figsize=(8, 1.6 + 0.2 * count), layout="constrained")
    axes = figure.subplots()
    for target, found in bars:
        if found:
            against = "torch" if target.against == ("torch",) else "the fastest peer"
            lengths = [value - 1 for value in found.values()]
            drawn = axes.barh(list(found), lengths, left=1, label=f"{target.work} vs {against}")
            axes.bar_label(drawn, [f"{value:.2f}" for value in found.values()], padding=3, size=8)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.use_sticky_edges = False
    axes.margins(x=0.08)
    axes.set(xlabel="the peer's time over convkit's", ylim=(count - 0.3, -0.7))
    axes.tick_params(axis="y", labelsize=8, length=0)
    axes.spines[["top", "right", "left"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    figure.savefig(path, dpi=130)
