"""Train a small convolutional network on scikit-learn's digits, with convkit's gradients."""

import argparse
import sys
import time

import numpy as np

import convkit as ck

try:
    from sklearn.datasets import load_digits
except ImportError as error:
    sys.exit(f'{error}. In the root of the checkout, run: pip install ".[examples]"')

BATCH, RATE = 32, 4e-3
# Two 3x3 layers, a 2x2 max pool, and a last layer whose one window covers all that is left.
FILTERS = [(16, 1, 3, 3), (32, 16, 3, 3), (10, 32, 4, 4)]

Arrays = list[np.ndarray]


def initial_parameters(rng: np.random.Generator) -> Arrays:
    """Each layer's weights, then its bias."""
    parameters = []
    for shape in FILTERS:
        deviation = np.sqrt(2 / np.prod(shape[1:]))
        parameters += [rng.normal(0, deviation, shape), np.zeros(shape[0])]
    return [parameter.astype(np.float32) for parameter in parameters]


def forward(parameters: Arrays, images: np.ndarray) -> Arrays:
    """Every layer's output. The last is the logits."""
    w1, b1, w2, b2, w3, b3 = parameters
    first = np.maximum(ck.conv(images, w1, b1, padding="same"), 0)
    second = np.maximum(ck.conv(first, w2, b2, padding="same"), 0)
    pooled = ck.max_pool(second, 2)
    return [first, second, pooled, ck.conv(pooled, w3, b3)[:, :, 0, 0]]


def loss_and_gradients(
    parameters: Arrays, images: np.ndarray, labels: np.ndarray
) -> tuple[float, Arrays]:
    """The mean cross-entropy, and its gradient for each parameter."""
    _, _, w2, _, w3, _ = parameters
    first, second, pooled, logits = forward(parameters, images)
    logits = logits - logits.max(axis=1, keepdims=True)
    log_odds = logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))
    truth = labels[:, None] == np.arange(10)

    # d1, d2 and d3 are the gradients for the results of the three convolutions.
    d3 = ((np.exp(log_odds) - truth) / len(labels))[:, :, None, None]
    d2 = ck.max_pool_grad(ck.conv_grad_input(d3, w3, pooled.shape), second, 2) * (second > 0)
    d1 = ck.conv_grad_input(d2, w2, first.shape, padding="same") * (first > 0)
    gradients = []
    for dy, x, size, padding in (d1, images, 3, "same"), (d2, first, 3, "same"), (d3, pooled, 4, 0):
        gradients += [ck.conv_grad_weight(dy, x, size, padding=padding), dy.sum(axis=(0, 2, 3))]
    return float(-log_odds[truth].mean()), gradients


class Adam:
    """Updates `parameters` in place, by running averages of their gradients."""

    def __init__(self, parameters: Arrays) -> None:
        self.state = [(p, np.zeros_like(p), np.zeros_like(p)) for p in parameters]
        self.steps = 0

    def step(self, gradients: Arrays, rate: float) -> None:
        self.steps += 1
        rate *= (1 - 0.999**self.steps) ** 0.5 / (1 - 0.9**self.steps)
        for (parameter, mean, square), gradient in zip(self.state, gradients):
            mean += 0.1 * (gradient - mean)
            square += 0.001 * (gradient**2 - square)
            parameter -= rate * mean / (np.sqrt(square) + 1e-8)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=15)
    parser.add_argument("--seed", type=int, default=0, help="for the split, weights and batches")
    args = parser.parse_args()
    if args.epochs < 1 or args.seed < 0:
        parser.error("--epochs must be at least 1, and --seed at least 0")

    rng = np.random.default_rng(args.seed)
    digits = load_digits()
    images, labels = (digits.images[:, None] / 16).astype(np.float32), digits.target
    held_out, training = np.split(rng.permutation(len(labels)), [len(labels) // 4])
    print(f"Training on {len(training)} digits of 8x8 pixels, with {len(held_out)} held out.")

    start = time.perf_counter()
    parameters = initial_parameters(rng)
    optimiser = Adam(parameters)
    for epoch in range(args.epochs):
        losses = []
        for batch in np.array_split(rng.permutation(training), len(training) // BATCH):
            loss, gradients = loss_and_gradients(parameters, images[batch], labels[batch])
            optimiser.step(gradients, RATE * (1 - epoch / args.epochs))
            losses.append(loss)
        right = forward(parameters, images[held_out])[-1].argmax(axis=1) == labels[held_out]
        print(
            f"epoch {epoch + 1:2}/{args.epochs}  loss {np.mean(losses):.4f}  "
            f"held out {right.mean():.1%}",
            flush=True,
        )
    print(f"Held-out accuracy: {right.mean():.1%}, after {time.perf_counter() - start:.1f} s.")


if __name__ == "__main__":
    main()
