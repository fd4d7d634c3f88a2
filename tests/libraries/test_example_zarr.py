"""docs/examples/filter_zarr.py, and the volumes that it reads and writes."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("distributed")
zarr, ndimage = pytest.importorskip("zarr"), pytest.importorskip("scipy.ndimage")
example, volumes = pytest.importorskip("filter_zarr"), pytest.importorskip("volumes")
CELLS = np.random.default_rng(0).integers(0, 4096, (2, 2, 6, 12, 10), np.uint16)


def run(folder, *arguments):
    command = [sys.executable, example.__file__, *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def blurred(cells, axes=None):
    return ndimage.gaussian_filter(cells.astype("f8"), 1, radius=2, mode="reflect", axes=axes)


def ome_attributes(version, names, paths):
    types = {"t": "time", "c": "channel"}
    scale = [{"type": "scale", "scale": [0.5] * len(names)}]
    pyramid = {
        "axes": [{"name": name, "type": types.get(name, "space")} for name in names],
        "datasets": [{"path": path, "coordinateTransformations": scale} for path in paths],
    }
    omero = {"channels": [{"label": "DAPI"}, {"label": "GFP"}]}
    if version == "0.4":
        return {"multiscales": [{"version": version, **pyramid}], "omero": omero}
    return {"ome": {"version": version, "multiscales": [pyramid], "omero": omero}}


def write_image(path, version, names, cells):
    attributes = ome_attributes(version, names, ["levels/s0", "levels/s1"])
    image = zarr.create_group(path, zarr_format=2 if version == "0.4" else 3, attributes=attributes)
    options = {"dimension_names": list(names)} if version == "0.5" else {}
    chunks = (*[1] * (cells.ndim - 2), 7, 10)
    image.create_array("levels/s0", data=cells, chunks=chunks, **options)
    image.create_array("levels/s1", data=cells[..., ::2, ::2], **options)


@pytest.mark.slow
def test_the_example_filters_a_user_s_volume(tmp_path):
    volume = np.random.default_rng(0).integers(0, 4096, (20, 30, 25), np.uint16)
    zarr.create_array(tmp_path / "in.zarr", data=volume, chunks=(7, 16, 25))
    done = run(tmp_path, "in.zarr", "--output", "out.zarr")
    assert done.returncode == 0, done.stderr
    assert re.search(r"#+\] \| 100% Completed", done.stdout)
    result = zarr.open_array(tmp_path / "out.zarr")[...]
    np.testing.assert_allclose(result, blurred(volume), rtol=1e-5)
    again = run(tmp_path, "in.zarr", "--output", "out.zarr")
    assert again.returncode
    assert "already exists" in again.stderr


@pytest.mark.slow
def test_the_example_filters_an_image_along_the_named_axes(tmp_path):
    write_image(tmp_path / "in.zarr", "0.4", "tczyx", CELLS.astype(">u2"))
    done = run(tmp_path, "in.zarr", "--output", "out.zarr", "--axes", "3", "-1", "--workers", "1")
    assert done.returncode == 0, done.stderr
    result = zarr.open_group(tmp_path / "out.zarr")["levels/s0"][...]
    np.testing.assert_allclose(result, blurred(CELLS, (3, 4)), rtol=1e-5)


@pytest.mark.slow
def test_a_damaged_chunk_gets_one_line_and_leaves_no_result(tmp_path):
    zarr.create_array(tmp_path / "in.zarr", data=CELLS[0, 0, 0], chunks=(6, 10))
    (tmp_path / "in.zarr/c/1/0").write_text("damaged")
    done = run(tmp_path, "in.zarr", "--output", "out.zarr", "--workers", "1")
    assert done.returncode == 2
    assert re.fullmatch("Cannot blur in.zarr .*\n", done.stderr)
    assert not (tmp_path / "out.zarr").exists()


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize(("ndim", "axes"), [(2, (0, 1)), (3, (0, 1, 2)), (5, (2, 3, 4))])
def test_an_array_keeps_its_attributes_and_has_its_last_axes_blurred(tmp_path, version, ndim, axes):
    options = {"zarr_format": version, "attributes": {"unit": "µm"}}
    zarr.create_array(tmp_path / "in", data=CELLS[(0,) * (5 - ndim)], **options)
    volume = volumes.open_volume(tmp_path / "in")
    assert volume.axes == axes
    assert volumes.with_axes(volume, [0, -1]).axes == (0, ndim - 1)
    volumes.create_like(volume, tmp_path / "out", "f4")
    assert zarr.open_array(tmp_path / "out", zarr_format=version).attrs.asdict() == {"unit": "µm"}


@pytest.mark.parametrize("version", ["0.4", "0.5"])
@pytest.mark.parametrize(("names", "axes"), [("tczyx", (2, 3, 4)), ("cyx", (1, 2))])
def test_an_image_gives_an_image_of_its_finest_level(tmp_path, version, names, axes):
    cells = CELLS[(0,) * (5 - len(names))]
    write_image(tmp_path / "in", version, names, cells)
    volume = volumes.open_volume(tmp_path / "in")
    assert (volume.array.shape, volume.axes) == (cells.shape, axes)
    volumes.create_like(volume, tmp_path / "out", "f4")
    image = zarr.open_group(tmp_path / "out")
    assert image.attrs.asdict() == ome_attributes(version, names, ["levels/s0"])
    if version == "0.4":
        metadata = json.loads((tmp_path / "out/levels/s0/.zarray").read_text())
        assert metadata["dimension_separator"] == "/"
    else:
        assert image["levels/s0"].metadata.dimension_names == tuple(names)


def test_an_axis_of_no_known_type_is_judged_by_its_name(tmp_path):
    attributes = ome_attributes("0.4", "czyx", ["0"])
    axes = [{"name": "angle"}, {"name": "Z"}, {"name": "y", "type": "Space"}, {"name": "x"}]
    attributes["multiscales"][0]["axes"] = axes
    zarr.create_group(tmp_path, attributes=attributes).create_array("0", data=CELLS[0])
    assert volumes.open_volume(tmp_path).axes == (1, 2, 3)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("missing", "does not exist"),
        ("plate", "no OME-Zarr image.*: A"),
        ("hollow", "'0', is missing"),
        ("old", "lack the axes"),
        ("complex", "complex64"),
        ("broken", "Expecting value"),
        ("image --axes 0 1", "space axes 1 2"),
        ("image --axes 1 -2", "each once"),
        ("image/levels/s0 --axes 3", "axes 0 1 2"),
    ],
)
def test_a_refusal_is_one_line_and_status_2(tmp_path, monkeypatch, capsys, arguments, cause):
    monkeypatch.chdir(tmp_path)
    write_image("image", "0.5", "cyx", CELLS[0, 0, :1])
    zarr.create_group("plate").create_group("A")
    zarr.create_group("hollow", attributes=ome_attributes("0.5", "yx", ["0"]))
    zarr.create_group("old", attributes={"multiscales": [{"datasets": [{"path": "0"}]}]})
    zarr.create_array("complex", shape=(4, 4), dtype="c8")
    Path("broken").mkdir()
    Path("broken/zarr.json").write_text("damaged")
    monkeypatch.setattr(sys, "argv", ["filter_zarr.py", *arguments.split()])
    with pytest.raises(SystemExit) as stopped:
        example.main()
    assert stopped.value.code == 2
    assert re.fullmatch(f"Cannot .*{cause}.*\n", capsys.readouterr().err)
