"""The scripts in docs/examples, run as a user runs them."""

import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

import convkit as ck

pytest.importorskip("OpenImageIO")
Image = pytest.importorskip("PIL.Image")
EXAMPLES = Path(__file__).parents[1] / "docs" / "examples"


@pytest.fixture
def run(monkeypatch, tmp_path, capsys):
    """Run a script in an empty folder, and return what it prints."""

    def run(script, *arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [script, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / script), run_name="__main__")
        return capsys.readouterr().out

    return run


def test_filter_photo_runs_on_the_bundled_photograph(run, tmp_path):
    printed = run("filter_photo.py")
    for fact in (
        "instruction set",
        "threads",
        " ms ",
        "back exactly",
        "gaussian_filter",
        "median_filter",
        "white_tophat",
    ):
        assert fact in printed
    with Image.open(tmp_path / "filter_photo.png") as figure:
        assert np.asarray(figure).std() > 20


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "shape", "dtype", "mode", "read_as"),
    [
        ("grey.png", (37, 50), "u1", None, "uint8 (1, 37, 50)"),
        ("alpha.png", (37, 50, 4), "u1", None, "uint8 (3, 37, 50)"),
        ("deep.png", (37, 50), "u2", None, "uint16 (1, 37, 50)"),
        ("float.tiff", (70, 50), "f4", None, "float32 (1, 70, 50)"),
        ("palette.gif", (37, 50, 3), "u1", "P", "uint8 (3, 37, 50)"),
        ("print.jpg", (37, 50, 3), "u1", "CMYK", "uint8 (3, 37, 50)"),
        ("pixel.png", (1, 1, 3), "u1", None, "uint8 (3, 1, 1)"),
    ],
)
def test_filter_photo_takes_other_files(run, tmp_path, name, shape, dtype, mode, read_as):
    pixels = np.random.default_rng(0).random(shape) * (255 if dtype == "u1" else 65535)
    image = Image.fromarray(pixels.astype(dtype))
    (image.convert(mode) if mode else image).save(tmp_path / name)
    printed = run("filter_photo.py", name, "-o", "figure.png")
    # The file, and then the results of the three filters.
    assert printed.count(f": {read_as}") == 1
    assert len(re.findall(rf"(?:_filter|_tophat).*-> {re.escape(read_as)}", printed)) == 3
    assert "back exactly" in printed
    assert (tmp_path / "figure.png").is_file()


@pytest.mark.parametrize("script", ["filter_photo.py", "blend_tiles.py"])
def test_an_unreadable_file_gets_one_line_and_status_2(run, capsys, script):
    with pytest.raises(SystemExit) as stopped:
        run(script, "missing.jpg")
    assert stopped.value.code == 2
    assert re.fullmatch("Cannot read missing.jpg .*No such file.*\n", capsys.readouterr().err)


def test_blend_tiles_keeps_16_bits(tmp_path):
    pixels = np.arange(65000, 65536, dtype=np.uint16).reshape(8, -1)
    Image.fromarray(pixels).save(tmp_path / "deep.png")
    image = runpy.run_path(str(EXAMPLES / "blend_tiles.py"))["load"](tmp_path / "deep.png")
    np.testing.assert_array_equal(np.rint(image * 65535), np.dstack([pixels] * 3))


@pytest.mark.parametrize(("shape", "side"), [((61, 83), 4), ((70, 64), 7), ((1, 38), 1)])
def test_tiles_with_a_halo_equal_the_whole_image(shape, side):
    script = runpy.run_path(str(EXAMPLES / "blend_tiles.py"))
    image = np.random.default_rng(0).random((*shape, 3), np.float32)
    network, stack = script["network"], ck.geometry.Stack(shape, script["LAYERS"])
    whole, tiled = network(image), script["run_tiles"](network, stack, image, side)
    np.testing.assert_allclose(tiled, whole, rtol=0, atol=1e-6, strict=True)
    (_, columns), _ = script["with_halo"](stack, (slice(0, side),) * 2)
    assert columns.stop < shape[1]


def test_the_halo_serves_other_networks():
    run_tiles = runpy.run_path(str(EXAMPLES / "blend_tiles.py"))["run_tiles"]
    rng = np.random.default_rng(0)

    def draw_layer():
        kernel, stride, dilation = rng.integers(1, (5, 3, 4))
        paddings = ["valid", "same", "same_lower", "full", "causal", "cover", 1, 3]
        window = {"stride": stride, "dilation": dilation, "ceil_mode": rng.random() < 0.3}
        return {"kernel_size": kernel, "padding": paddings[rng.integers(len(paddings))], **window}

    def network(image):
        for layer in layers:
            image = ck.avg_pool(image, axes=(0, 1), count_include_pad=False, **layer)
        return image

    for _ in range(10):
        layers, image = [draw_layer() for _ in range(3)], rng.random((*rng.integers(64, 80, 2), 1))
        stack = ck.geometry.Stack(image.shape[:2], layers)
        tiled = run_tiles(network, stack, image, max(stack.output_shape) // 4 + 1)
        np.testing.assert_allclose(tiled, network(image), 1e-12, err_msg=repr(stack))


def test_blend_tiles_says_that_the_halo_is_needed_and_enough(run, tmp_path):
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (53, 70), "u1")).save(
        tmp_path / "a.png"
    )
    printed = run("blend_tiles.py", "a.png")
    assert "tiles without a halo differ from the whole image" in printed
    assert "tiles with a halo equal the whole image" in printed
    assert printed.count("seam strength") == 3


@pytest.mark.slow
def test_train_digits_reaches_97_percent(run):
    pytest.importorskip("sklearn")
    assert float(re.search(r"accuracy: ([\d.]+)%", run("train_digits.py"))[1]) >= 97


@pytest.mark.slow
def test_train_unet_follows_torch_and_halves_its_loss(run):
    pytest.importorskip("torch")
    printed = run("train_unet.py", "--side", 12, "--steps", 20)
    first, last = map(float, re.search(r"from (\S+) to (\S+)\.", printed).groups())
    ours, theirs = map(float, re.search(r"was (\S+), and (\S+) unconverted", printed).groups())
    assert last < first / 2 and ours == pytest.approx(theirs, rel=0.02)
    assert re.search(r"\d+ ms with convkit and \d+ ms with torch", printed)


def torch_resnet18(torch, weights, x):
    """The same network, layer by layer, with batch normalisation left unfolded."""
    functional = torch.nn.functional
    weights = {name: torch.tensor(array) for name, array in weights.items()}

    def layer(x, conv, norm, stride, padding):
        x = functional.conv2d(x, weights[f"{conv}.weight"], stride=stride, padding=padding)
        parts = ("running_mean", "running_var", "weight", "bias")
        return functional.batch_norm(x, *(weights[f"{norm}.{part}"] for part in parts))

    x = functional.max_pool2d(layer(torch.tensor(x), "conv1", "bn1", 2, 3).relu(), 3, 2, 1)
    for stage in (1, 2, 3, 4):
        for index in (0, 1):
            name, stride = f"layer{stage}.{index}", 2 if stage > 1 and index == 0 else 1
            y = layer(x, f"{name}.conv1", f"{name}.bn1", stride, 1).relu()
            if stride == 2:
                x = layer(x, f"{name}.downsample.0", f"{name}.downsample.1", 2, 0)
            x = (x + layer(y, f"{name}.conv2", f"{name}.bn2", 1, 1)).relu()
    return functional.linear(x.mean((2, 3)), weights["fc.weight"], weights["fc.bias"]).numpy()


@pytest.fixture
def classify():
    pytest.importorskip("huggingface_hub")
    pytest.importorskip("safetensors")
    return runpy.run_path(str(EXAMPLES / "classify.py"))


@pytest.mark.slow
def test_classify_keeps_16_bits(classify, tmp_path):
    Image.fromarray(np.full((30, 40), 40100, np.uint16)).save(tmp_path / "deep.png")
    (planes,) = classify["read_photo"](tmp_path / "deep.png")
    unit = np.moveaxis(planes, 0, -1) * classify["DEVIATION"] + classify["MEAN"]
    np.testing.assert_allclose(unit * 65535, np.full((224, 224, 3), 40100), atol=0.5)


@pytest.mark.slow
def test_classify_gives_torchs_logits(classify, instruction_set):
    torch = pytest.importorskip("torch")
    weights, photo = classify["load_weights"](), classify["read_photo"]()
    got, want = classify["ResNet18"](weights)(photo), torch_resnet18(torch, weights, photo)
    np.testing.assert_allclose(got, want, rtol=0, atol=1e-4, strict=True)


@pytest.mark.slow
def test_classify_loads_from_the_hub_or_a_folder(classify, run, tmp_path):
    assert re.search("class 652 +military uniform", run("classify.py"))
    with pytest.raises(SystemExit, match="Cannot load"):
        run("classify.py", "--model", tmp_path)
    weights = classify["hf_hub_download"](classify["MODEL"], "model.safetensors")
    (tmp_path / "model.safetensors").symlink_to(weights)
    assert "class 652" in run("classify.py", "--model", tmp_path)
