from typing import Any

import numpy as np

def survey(cells: np.ndarray[Any, Any], group: int) -> tuple[np.ndarray[Any, Any], bool, bool]: ...
