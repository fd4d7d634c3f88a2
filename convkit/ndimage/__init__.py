"""The filters and grey morphology of `scipy.ndimage`, with SciPy's signatures.

They differ from SciPy's in four ways. An integer result is rounded once and saturated. The input
is padded once. A NaN or a huge value changes only the results whose window holds it. Refusals are
`ValueError` and `TypeError`.
"""

from convkit.ndimage._correlation import convolve, convolve1d, correlate, correlate1d
from convkit.ndimage._derivatives import laplace, prewitt, sobel
from convkit.ndimage._gaussian import (
    gaussian_filter,
    gaussian_filter1d,
    gaussian_gradient_magnitude,
    gaussian_laplace,
)
from convkit.ndimage._morphology import (
    black_tophat,
    grey_closing,
    grey_dilation,
    grey_erosion,
    grey_opening,
    white_tophat,
)
from convkit.ndimage._ranks import (
    maximum_filter,
    maximum_filter1d,
    median_filter,
    minimum_filter,
    minimum_filter1d,
    percentile_filter,
    rank_filter,
)
from convkit.ndimage._uniform import uniform_filter, uniform_filter1d

__all__ = [
    "black_tophat",
    "convolve",
    "convolve1d",
    "correlate",
    "correlate1d",
    "gaussian_filter",
    "gaussian_filter1d",
    "gaussian_gradient_magnitude",
    "gaussian_laplace",
    "grey_closing",
    "grey_dilation",
    "grey_erosion",
    "grey_opening",
    "laplace",
    "maximum_filter",
    "maximum_filter1d",
    "median_filter",
    "minimum_filter",
    "minimum_filter1d",
    "percentile_filter",
    "prewitt",
    "rank_filter",
    "sobel",
    "uniform_filter",
    "uniform_filter1d",
    "white_tophat",
]
