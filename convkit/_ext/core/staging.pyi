from typing import Any

import numpy as np

def cell_code(dtype: np.dtype[Any]) -> int: ...
