"""The examples' reader of pictures, on files that other libraries write."""

import re
import struct
import zlib

import numpy as np
import pytest

oiio = pytest.importorskip("OpenImageIO")
tifffile = pytest.importorskip("tifffile")
images = pytest.importorskip("images")
Image, ImageOps = pytest.importorskip("PIL.Image"), pytest.importorskip("PIL.ImageOps")


def noise(dtype, channels, pages=1):
    rng, shape = np.random.default_rng(0), (pages, 16, 24, channels)
    if np.dtype(dtype).kind == "f":
        return rng.normal(100, 300, shape).astype(dtype)
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def assert_reads(path, want):
    np.testing.assert_array_equal(images.read_image(path), want, strict=True)


def write_png(path, pixels):
    """Pillow cannot write colour at 16 bits."""
    height, width, channels = pixels.shape
    colour_type = {1: 0, 2: 4, 3: 2, 4: 6}[channels]
    rows = (b"\0" + row.astype(row.dtype.newbyteorder(">")).tobytes() for row in pixels)
    chunks = (
        b"IHDR" + struct.pack(">IIBB3x", width, height, 8 * pixels.itemsize, colour_type),
        b"IDAT" + zlib.compress(b"".join(rows)),
        b"IEND",
    )
    framed = (struct.pack(f">I{len(c)}sI", len(c) - 4, c, zlib.crc32(c)) for c in chunks)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))


@pytest.mark.parametrize("dtype", ["u1", "u2"])
@pytest.mark.parametrize(("stored", "kept"), [(1, 1), (2, 1), (3, 3), (4, 3)])
def test_png_keeps_its_depth_and_loses_its_alpha(tmp_path, dtype, stored, kept):
    pixels = noise(dtype, stored)
    write_png(tmp_path / "a.png", pixels[0])
    assert_reads(tmp_path / "a.png", pixels[..., :kept])


def test_a_palette_is_expanded(tmp_path):
    indexed = Image.fromarray(noise("u1", 3)[0]).quantize(40)
    indexed.save(tmp_path / "a.png")
    assert_reads(tmp_path / "a.png", np.asarray(indexed.convert("RGB"))[None])


@pytest.mark.parametrize("dtype", ["u1", "u2", "i2", "u4", "f2", "f4", "f8"])
@pytest.mark.parametrize("order", "<>")
def test_tiff_keeps_its_pages_and_values(tmp_path, dtype, order):
    pixels = noise(dtype, 1, pages=3)
    tifffile.imwrite(tmp_path / "a.tif", pixels[..., 0], byteorder=order, photometric="minisblack")
    assert_reads(tmp_path / "a.tif", pixels)


@pytest.mark.parametrize("channels", [3, 4])
@pytest.mark.parametrize(("layout", "axis"), [("contig", 2), ("separate", 0)])
def test_colour_tiff_in_either_layout(tmp_path, channels, layout, axis):
    pixels = noise("u2", channels)
    stored = np.moveaxis(pixels[0], -1, axis)
    tifffile.imwrite(tmp_path / "a.tif", stored, photometric="rgb", planarconfig=layout)
    assert_reads(tmp_path / "a.tif", pixels[..., :3])


def test_12_bit_values_are_not_stretched(tmp_path):
    stretched = noise("u2", 1) >> 4 << 4
    stretched |= stretched >> 12
    buffer = oiio.ImageBuf(stretched[0])
    buffer.specmod()["oiio:BitsPerSample"] = 12
    assert buffer.write(str(tmp_path / "a.tif"))
    assert_reads(tmp_path / "a.tif", stretched >> 4)


def test_a_thumbnail_is_no_page(tmp_path):
    pixels = noise("u2", 1)
    tifffile.imwrite(tmp_path / "a.tif", pixels[0, ..., 0])
    tifffile.imwrite(tmp_path / "a.tif", pixels[0, ::2, ::2, 0], subfiletype=1, append=True)
    assert_reads(tmp_path / "a.tif", pixels)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_photograph_is_upright(tmp_path, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(noise("u1", 3)[0]).save(tmp_path / "a.jpg", exif=exif, subsampling=0)
    with Image.open(tmp_path / "a.jpg") as file:
        want = np.asarray(ImageOps.exif_transpose(file))
    np.testing.assert_allclose(images.read_image(tmp_path / "a.jpg")[0], want.astype(int), atol=2)


@pytest.mark.parametrize(("pages", "said"), [(1, ""), (2, ".* has 2 pages.* first page.*\n")])
def test_using_only_the_first_page_is_said(tmp_path, capsys, pages, said):
    pixels = noise("u2", 1, pages)
    tifffile.imwrite(tmp_path / "a.tif", pixels[..., 0], photometric="minisblack")
    np.testing.assert_array_equal(images.first_page(tmp_path / "a.tif"), pixels[0], strict=True)
    assert re.fullmatch(said, capsys.readouterr().out)


def cut_short(path):
    Image.fromarray(np.tile(noise("u1", 3)[0], (4, 4, 1))).save(path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])


def unequal_pages(path):
    for side in (4, 5):
        tifffile.imwrite(path, np.zeros((side, side), "u1"), append=True)


def two_stains(path):
    tifffile.imwrite(path, noise("u2", 2)[0], photometric="minisblack", planarconfig="contig")


@pytest.mark.parametrize(
    ("name", "write", "cause"),
    [
        ("missing.png", lambda path: None, "No such file"),
        ("folder", lambda path: path.mkdir(), "Is a directory"),
        ("empty.png", lambda path: path.touch(), "Not a PNG"),
        ("text.jpg", lambda path: path.write_text("not an image"), "not a JPEG"),
        ("cut.png", cut_short, "end of file"),
        ("cut.jpg", cut_short, "Premature end"),
        ("cut.tif", cut_short, "Read error"),
        ("unequal.tif", unequal_pages, "pages differ"),
        ("stains.tif", two_stains, "2 channels"),
    ],
)
def test_an_unreadable_file_gets_one_line_and_status_2(tmp_path, capfd, name, write, cause):
    write(tmp_path / name)
    with pytest.raises(SystemExit) as stopped:
        images.first_page(tmp_path / name)
    assert stopped.value.code == 2
    assert re.fullmatch(f"Cannot read .*{name} as an image: .*{cause}.*\n", capfd.readouterr().err)


@pytest.mark.parametrize(
    ("pixels", "want"),
    [
        (np.uint8([3, 9]), (0, 255)),
        (np.uint16([100, 4000]), (0, 4095)),
        (np.int16([-1000, 300]), (-1000, 511)),
        (np.float32([-2, 0.5, np.nan, np.inf]), (-2, 0.5)),
        (np.float32([0, np.nan]), (0, 1)),
    ],
)
def test_black_and_white_follow_the_values(pixels, want):
    assert images.levels(pixels) == want
