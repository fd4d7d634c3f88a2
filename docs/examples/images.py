"""Read the pictures that the examples take. OpenImageIO does the decoding."""

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

try:
    import OpenImageIO as oiio
    from matplotlib import cbook
except ImportError as error:
    sys.exit(f'{error}. In the root of the checkout, run: pip install ".[plot]"')

SAMPLE = Path(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False))


def _upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Apply an EXIF orientation. Numbers 5 to 8 are 1 to 4 after a transposition."""
    if orientation in (5, 6, 7, 8):
        pixels, orientation = pixels.swapaxes(0, 1), orientation - 4
    return np.flip(pixels, {2: (1,), 3: (0, 1), 4: (0,)}.get(orientation, ()))


def _read_page(file: oiio.ImageInput) -> np.ndarray:
    spec = file.spec()
    if spec.nchannels > 4 or (spec.nchannels == 2 and spec.alpha_channel < 0):
        raise ValueError(f"its {spec.nchannels} channels are neither grey nor RGB")
    pixels = file.read_image(spec.format)
    if pixels is None or file.has_error:  # A JPEG that is cut short has pixels and an error.
        raise ValueError(file.geterror())
    bits = spec.get("oiio:BitsPerSample", 16)
    if pixels.dtype == np.uint16 and 8 < bits < 16:
        pixels >>= 16 - bits  # OpenImageIO stretches 12-bit values to 16.
    return _upright(pixels[..., : 3 if spec.nchannels >= 3 else 1], spec.get("Orientation", 1))


def read_image(path: str | Path) -> np.ndarray:
    """The pixels as (pages, height, width, channels), in the file's own type and values.

    There is one channel, or three in RGB order. Alpha is dropped, a palette is expanded, and the
    picture is upright. Raises `OSError` or `ValueError` if the file cannot be read.
    """
    Path(path).open("rb").close()  # The system names the cause better than OpenImageIO does.
    config = oiio.ImageSpec()
    config["oiio:UnassociatedAlpha"] = 1  # Otherwise alpha darkens the colours.
    file = oiio.ImageInput.open(str(path), config)
    if file is None:
        raise ValueError(oiio.geterror())
    with contextlib.closing(file):
        pages = [_read_page(file)]
        while file.seek_subimage(file.current_subimage() + 1, 0):
            if not file.spec().get("tiff:subfiletype", 0) & 1:  # That bit marks a thumbnail.
                pages.append(_read_page(file))
    if len({(page.shape, page.dtype) for page in pages}) > 1:
        raise ValueError("its pages differ in size or type. Save one of them alone")
    return np.ascontiguousarray(np.stack(pages))


@contextlib.contextmanager
def _quiet_decoders() -> Iterator[None]:
    """libpng writes its errors to standard error, besides reporting them."""
    saved = os.dup(2)
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


def first_page(path: str | Path) -> np.ndarray:
    """A script's picture, as (height, width, channels). An unreadable one ends it with status 2."""
    try:
        with _quiet_decoders():
            pages = read_image(path)
    except (OSError, ValueError, MemoryError) as error:
        cause = (getattr(error, "strerror", None) or str(error)).partition("\n")[0]
        print(f"Cannot read {path} as an image: {cause}", file=sys.stderr)
        sys.exit(2)
    if len(pages) > 1:
        print(f"{path} has {len(pages)} pages. Using only the first page.")
    return pages[0]


def levels(pixels: np.ndarray) -> tuple[float, float]:
    """The values of black and white. Integers get the bits that they use, and at least 8."""
    finite = pixels[np.isfinite(pixels)]
    black, white = float(finite.min(initial=0)), float(finite.max(initial=0))
    if pixels.dtype.kind in "iu":
        white = 2.0 ** max(8, int(white).bit_length()) - 1
    return black, white if white > black else black + 1


def to_unit(pixels: np.ndarray, black: float, white: float) -> np.ndarray:
    """float32 from 0 at `black` to 1 at `white`. NaN gives 0."""
    scaled = (pixels.astype(np.float64) - black) / (white - black)
    return np.nan_to_num(scaled.clip(0, 1)).astype(np.float32)
