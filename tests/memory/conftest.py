import numpy as np
import pytest


@pytest.fixture(params=["jit", "numpy"])
def engine(request):
    return request.param


@pytest.fixture
def rng():
    return np.random.default_rng(2024)
