"""Draw the pictures of filters.md, beside this file. It needs matplotlib and SciPy."""

from pathlib import Path

import numpy as np
import scipy.ndimage
import scipy.signal
from matplotlib import cbook, colormaps, image
from matplotlib.figure import Figure

import convkit as ck
from convkit import ndimage


def save(name: str, panels: dict[str, np.ndarray], columns: int) -> None:
    """Each panel is grey from 0 to 255, and red where it is NaN."""
    rows = len(panels) // columns
    figure = Figure(figsize=(2.3 * columns, 2.55 * rows), layout="constrained")
    greys = colormaps["gray"].with_extremes(bad="tab:red")
    for number, (title, pixels) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(rows, columns, number)
        axes.imshow(pixels, cmap=greys, vmin=0, vmax=255)
        axes.set_title(title, size=9)
        axes.set_axis_off()
    figure.savefig(Path(__file__).with_name(name), dpi=100, pil_kwargs={"quality": 85})


def main() -> None:
    with cbook.get_sample_data("grace_hopper.jpg") as file:
        photo = image.imread(file)[20:420, 60:460, 1]
    chance = np.random.default_rng(0).random(photo.shape)
    noisy = np.where(chance < 0.05, 0, np.where(chance > 0.95, 255, photo)).astype(np.uint8)
    disk = np.hypot(*np.ogrid[-7:8, -7:8]) <= 7
    same = {"stride": 1, "padding": "same", "padding_mode": "symmetric"}
    panels = {
        "a photograph with specks": noisy,
        "gaussian_filter, sigma 3": ndimage.gaussian_filter(noisy, 3),
        "median_filter, size 5": ndimage.median_filter(noisy, 5),
        "maximum_filter, a disk": ndimage.maximum_filter(photo, footprint=disk),
        "white_tophat, a disk (×2)": 2.0 * ndimage.white_tophat(photo, footprint=disk),
        "root of var_pool, 7×7 (×3)": 3 * np.sqrt(ck.var_pool(photo, (7, 7), **same)),
    }
    save("filters.jpg", panels, 3)

    gap, no_data = photo.astype(np.float32), photo.astype(np.float32)
    gap[150, 150], no_data[150, 150] = np.nan, 1e20
    lens = (np.hypot(*np.ogrid[-15:16, -15:16]) <= 15).astype(np.float32)
    lens /= lens.sum()
    panels = {
        "one NaN: convkit": ndimage.uniform_filter(gap, 21),
        "SciPy's uniform_filter": scipy.ndimage.uniform_filter(gap, 21),
        "one cell of 1e20: convkit": ndimage.convolve(no_data, lens, mode="constant"),
        "SciPy's fftconvolve": scipy.signal.fftconvolve(no_data, lens, "same"),
    }
    save("window_rule.jpg", panels, 4)


if __name__ == "__main__":
    main()
