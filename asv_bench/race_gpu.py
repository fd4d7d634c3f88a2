"""Race convkit on one GPU, after checking that the answers agree.

Its peers are torch, with TF32 off and its fastest cuDNN algorithm, and for the filters
cupyx.scipy.ndimage. A row's batch grows until it fills the card. A row that fails does not stop
the rest, but makes the exit status 1.
"""

import argparse
import re
import sys
from pathlib import Path

from convkit._backends.cuda import device
from racing import gpu_rows, selection


def shard(text):
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise argparse.ArgumentTypeError(f"{text} is not I/N, with I from 1 to N")
    return slice(int(match[1]) - 1, None, int(match[2]))


def parse():
    parser = argparse.ArgumentParser(description=__doc__)
    selection.add_arguments(parser)
    parser.set_defaults(workloads=None)
    add = parser.add_argument
    add("--markdown", type=Path, help="write the table here")
    add("--peer", choices=["torch", "cupyx"], help="run only the rows that race this one")
    add("--shard", type=shard, default="1/1", metavar="I/N", help="run the I-th of every N rows")
    add("--patience", type=float, default=30, help="seconds for one side of a row (default 30)")
    add("--shrink", action="store_true", help="use tiny arrays, to check the race itself")
    args = parser.parse_args()
    rows = selection.chosen_rows(parser, args, None if args.workloads else gpu_rows.load())
    return args, [row for row in rows if args.peer in (None, gpu_rows.peer(row))][args.shard]


def main():
    args, rows = parse()
    cards = device.describe()
    if cards.startswith("none"):
        sys.exit(f"The race needs a GPU, and found {cards}.")
    try:
        import torch
    except ModuleNotFoundError:
        sys.exit("The race needs torch. Run `pip install torch`.")
    if not torch.cuda.is_available():
        sys.exit(f"torch {torch.__version__} cannot use the GPU. Install a CUDA build.")
    from racing import gpu
    from racing.peers import on_gpu

    print(f"GPU:   {cards}\ntorch: {torch.__version__}")
    rows = map(gpu_rows.shrunken if args.shrink else gpu_rows.enlarged, rows)
    table, failed = gpu.table(rows, on_gpu.entries, args.seconds, args.patience + 2 * args.seconds)
    if args.markdown:
        args.markdown.write_text(table.markdown())
    if failed:
        sys.exit(f"These rows failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
