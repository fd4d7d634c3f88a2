"""Classify a photograph with a pretrained ResNet-18 that runs on NumPy and convkit alone."""

import argparse
import json
import sys
import time
from pathlib import Path

import numpy as np

import convkit as ck

try:
    from huggingface_hub import hf_hub_download
    from PIL import Image, ImageOps
    from safetensors import SafetensorError
    from safetensors.numpy import load_file

    import images
except ImportError as error:
    sys.exit(f'{error}. In the root of the checkout, run: pip install ".[examples]"')

MODEL = "timm/resnet18.a1_in1k"
# MODEL's repository does not name its classes. This one lists the same 1,000, in the same order.
LABELS = "microsoft/resnet-50"
# From MODEL's config.json.
SIDE, CROP = 224, 0.95
MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])

Weights = dict[str, np.ndarray]


def conv_and_norm(
    weights: Weights, conv: str, norm: str, stride: int = 1, activation: str | None = "relu"
) -> ck.PreparedConv:
    """One convolution, with the batch normalisation after it folded into its weights."""
    scale = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + 1e-5)
    w = weights[f"{conv}.weight"] * scale[:, None, None, None]
    bias = weights[f"{norm}.bias"] - weights[f"{norm}.running_mean"] * scale
    return ck.PreparedConv(w, bias, stride=stride, padding=w.shape[-1] // 2, activation=activation)


class Block:
    """Two convolutions. The second adds the block's input before its ReLU."""

    def __init__(self, weights: Weights, name: str) -> None:
        shrinks = f"{name}.downsample.0.weight" in weights
        self.first = conv_and_norm(weights, f"{name}.conv1", f"{name}.bn1", 2 if shrinks else 1)
        self.second = conv_and_norm(weights, f"{name}.conv2", f"{name}.bn2")
        self.shortcut = None
        if shrinks:
            self.shortcut = conv_and_norm(
                weights, f"{name}.downsample.0", f"{name}.downsample.1", 2, activation=None
            )

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return self.second(self.first(x), add=self.shortcut(x) if self.shortcut else x)


class ResNet18:
    """Maps images of (N, 3, height, width) to logits of (N, classes)."""

    def __init__(self, weights: Weights) -> None:
        self.stem = conv_and_norm(weights, "conv1", "bn1", 2)
        self.blocks = [Block(weights, f"layer{i}.{j}") for i in (1, 2, 3, 4) for j in (0, 1)]
        self.head = ck.PreparedConv(weights["fc.weight"][:, :, None, None], weights["fc.bias"])

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        x = ck.max_pool(self.stem(batch), 3, stride=2, padding=1)
        for block in self.blocks:
            x = block(x)
        return self.head(ck.adaptive_avg_pool(x, 1))[:, :, 0, 0]


def load_weights(folder: Path | None = None) -> Weights:
    name = "model.safetensors"
    return load_file(hf_hub_download(MODEL, name) if folder is None else folder / name)


def load_labels(folder: Path | None = None) -> dict[str, str]:
    """Class names by number, from a config.json. A folder is never supplemented by a download."""
    try:
        name = "config.json"
        path = Path(hf_hub_download(LABELS, name)) if folder is None else folder / name
        return json.loads(path.read_text())["id2label"]
    except (OSError, ValueError, KeyError):
        print("Found no id2label table of class names, so ImageNet's class numbers stand alone.")
        return {}


def read_photo(path: Path | None = None) -> np.ndarray:
    """The middle of a photograph, as the (1, 3, SIDE, SIDE) input that the network expects."""
    pixels = images.first_page(path or images.SAMPLE)
    unit = images.to_unit(pixels, *images.levels(pixels))
    planes = map(Image.fromarray, np.moveaxis(unit, -1, 0))  # Pillow resizes floats by the plane.
    square = np.dstack([ImageOps.fit(p, (SIDE, SIDE), bleed=(1 - CROP) / 2) for p in planes])
    return np.ascontiguousarray(np.moveaxis((square.clip(0, 1) - MEAN) / DEVIATION, -1, 0)[None])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo", nargs="?", type=Path, help="default: one that matplotlib ships")
    parser.add_argument(
        "--model",
        type=Path,
        metavar="FOLDER",
        help=f"a folder that holds model.safetensors; default: download {MODEL}",
    )
    args = parser.parse_args()
    photo = read_photo(args.photo)
    try:
        network = ResNet18(load_weights(args.model))
    except KeyError as error:
        sys.exit(f"The weights lack {error}, so they are not those of a timm ResNet-18.")
    except (OSError, SafetensorError) as error:
        sys.exit(f"Cannot load {args.model or MODEL}: {error}\nSee --model in --help.")
    labels = load_labels(args.model)

    network(photo)  # The first call packs the weights.
    start = time.perf_counter()
    (logits,) = network(photo)
    print(f"ResNet-18 took {(time.perf_counter() - start) * 1e3:.1f} ms.")
    odds = np.exp(logits - logits.max())
    for number in np.argsort(-logits)[:5]:
        print(f"{odds[number] / odds.sum():7.1%}  class {number:<4}{labels.get(str(number), '')}")


if __name__ == "__main__":
    main()
