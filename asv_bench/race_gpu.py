"""Race convkit against torch on one GPU, after checking that the answers agree.

Each row's batch grows until it fills the card. torch runs with TF32 off, and picks its fastest
cuDNN algorithm. The exit status is 1 if any answers disagree.
"""

import argparse
import sys
from pathlib import Path

from convkit._backends.cuda import device
from racing import selection


def torch_entries(row, operands):
    import torch

    from racing.peers import with_torch

    tensors = [torch.from_dlpack(array) for array in operands]
    for entry in with_torch.entries(row, tensors, 1):
        yield entry._replace(to_numpy=lambda y, convert=entry.to_numpy: convert(y.cpu()))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    selection.add_arguments(parser)
    parser.add_argument("--markdown", type=Path, help="write the table here")
    args = parser.parse_args()
    rows = selection.chosen_rows(parser, args)
    cards = device.describe()
    if cards.startswith("none"):
        sys.exit(f"The race needs a GPU, and found {cards}.")
    try:
        import torch
    except ModuleNotFoundError:
        sys.exit("The race needs torch. Run `pip install torch`.")
    if not torch.cuda.is_available():
        sys.exit(f"torch {torch.__version__} cannot use the GPU. Install a CUDA build.")
    from racing import contest, gpu

    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    print(f"GPU:   {cards}\ntorch: {torch.__version__}")
    try:
        rows = [gpu.enlarged(row, gpu.FILLING_BYTES) for row in rows]
        table = gpu.table(rows, torch_entries, args.seconds)
    except contest.Disagreement as error:
        sys.exit(f"The answers disagree. {error}")
    if args.markdown:
        args.markdown.write_text(table.markdown())


if __name__ == "__main__":
    main()
