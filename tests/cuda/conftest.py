"""Fixtures that the CUDA checks share."""

import numpy as np
import pytest


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def launched():
    """The name of each kernel that the test launches."""
    from device_cases import recorded_launches  # it needs CuPy, which the quick tests may lack

    with recorded_launches() as names:
        yield names
