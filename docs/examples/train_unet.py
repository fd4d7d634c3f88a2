"""Convert a small 3-D U-Net with one line, and train it to find balls among boxes and noise."""

import argparse
import copy
import statistics
import sys
import time
from collections.abc import Iterator

import convkit

try:
    import torch
    from torch import nn
except ImportError as error:
    sys.exit(f"{error}. Run: pip install torch")

BATCH, WIDTH, RATE, TORCH_STEPS = 2, 16, 1e-2, 5


def two_convolutions(channels: int, filters: int) -> nn.Sequential:
    layers = []
    for inputs in channels, filters:
        convolution = nn.Conv3d(inputs, filters, 3, padding=1, bias=False)
        layers += [convolution, nn.BatchNorm3d(filters), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers)


class Level(nn.Module):
    """One resolution of the U-Net, with `depth` coarser ones inside it."""

    def __init__(self, channels: int, width: int, depth: int) -> None:
        super().__init__()
        self.encode = two_convolutions(channels, width)
        self.coarser = nn.Sequential(
            nn.MaxPool3d(2),
            Level(width, 2 * width, depth - 1) if depth > 1 else two_convolutions(width, 2 * width),
            nn.ConvTranspose3d(2 * width, width, 2, stride=2),
        )
        self.decode = two_convolutions(2 * width, width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        skip = self.encode(x)
        return self.decode(torch.cat([skip, self.coarser(skip)], dim=1))


def volumes(side: int, generator: torch.Generator) -> tuple[torch.Tensor, torch.Tensor]:
    """Noisy volumes with a bright ball and a dimmer box in each, and the masks of the balls."""
    cells = torch.stack(torch.meshgrid(*[torch.linspace(0, 1, side)] * 3, indexing="ij"))
    centres = 0.2 + 0.6 * torch.rand(2, BATCH, 3, 1, 1, 1, generator=generator)
    ball = (cells - centres[0]).square().sum(dim=1, keepdim=True) < 0.3**2
    box = (cells - centres[1]).abs().amax(dim=1, keepdim=True) < 0.2
    noise = torch.randn(ball.shape, generator=generator)
    return torch.maximum(ball * 1.0, box * 0.5) + noise, ball.float()


def train(model: nn.Module, steps: int, side: int) -> Iterator[tuple[float, float]]:
    """Each step's loss and seconds. Every model gets the same volumes."""
    optimiser = torch.optim.Adam(model.parameters(), RATE)
    generator = torch.Generator().manual_seed(0)
    for _ in range(steps):
        x, masks = volumes(side, generator)
        start = time.perf_counter()
        optimiser.zero_grad()
        loss = nn.functional.binary_cross_entropy_with_logits(model(x), masks)
        loss.backward()
        optimiser.step()
        yield loss.item(), time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--side", type=int, default=32, help="of the volumes; a multiple of 4")
    args = parser.parse_args()
    if args.steps < 1 or args.side < 4 or args.side % 4:
        parser.error("--steps must be at least 1, and --side a positive multiple of 4")

    torch.manual_seed(0)
    model = nn.Sequential(Level(1, WIDTH, depth=2), nn.Conv3d(WIDTH, 1, 1))
    original = copy.deepcopy(model)

    convkit.nn.convert(model)  # the one line

    print(f"Training on {BATCH} volumes of {args.side}x{args.side}x{args.side} cells a step.")
    ours = []
    for step, (loss, seconds) in enumerate(train(model, args.steps, args.side), 1):
        ours.append((loss, seconds))
        if step == 1 or step % 5 == 0:
            print(f"step {step:2}/{args.steps}  loss {loss:.4f}", flush=True)
    print(f"The loss went from {ours[0][0]:.4f} to {ours[-1][0]:.4f}.")

    theirs = list(train(original, min(args.steps, TORCH_STEPS), args.side))
    last = len(theirs) - 1
    print(f"At step {last + 1} it was {ours[last][0]:.4f}, and {theirs[last][0]:.4f} unconverted.")
    fast, slow = (statistics.median(seconds for _, seconds in run) for run in (ours, theirs))
    print(
        f"A step takes {fast * 1e3:.0f} ms with convkit and {slow * 1e3:.0f} ms with torch's "
        f"layers: {slow / fast:.1f} times the speed, on {torch.get_num_threads()} threads."
    )


if __name__ == "__main__":
    main()
