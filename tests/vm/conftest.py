import pytest


@pytest.fixture(params=["jit", "numpy"])
def engine(request):
    return request.param
