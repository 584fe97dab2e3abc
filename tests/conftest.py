"""The fixtures that any test may use, the `--quick` selection, and the refusal of skips in CI."""

import os

import numpy as np
import pytest


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="run one case of each test, and none that is marked slow")


@pytest.hookimpl(trylast=True)  # After -k and -m have chosen.
def pytest_collection_modifyitems(config, items):
    if not config.getoption("--quick"):
        return
    first_cases = {}
    for item in items:
        if not item.get_closest_marker("slow"):
            first_cases.setdefault(item.nodeid.partition("[")[0], item)
    chosen = set(first_cases.values())
    config.hook.pytest_deselected(items=[item for item in items if item not in chosen])
    items[:] = first_cases.values()


def refuse_skip(report):
    """CI installs all that the tests need, so a test that skips there would never run."""
    if os.environ.get("ROC_NO_SKIPS") and report.skipped and not hasattr(report, "wasxfail"):
        _, _, reason = report.longrepr
        if reason.endswith("needs an NVIDIA GPU"):  # The one thing that CI can't install.
            return report
        report.outcome, report.longrepr = "failed", f"ROC_NO_SKIPS is set. {reason}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return refuse_skip((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return refuse_skip((yield))


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    """Keeps the tests' compiled code out of the user's cache."""
    base = tmp_path_factory.getbasetemp()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ROC_CACHE_DIR", str((base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "cache"))
        yield


@pytest.fixture(params=os.environ.get("ROC_TEST_ENGINES", "jit numpy").split())
def engine(request, monkeypatch):
    """The JIT compiles at once here. Tests are too short to earn that, so the others mostly run its interpreter."""
    monkeypatch.setenv("ROC_TIER", os.environ.get("ROC_TIER", "compiler"))
    return request.param


@pytest.fixture(params=["interpreter", "compiler"])
def tier(request, monkeypatch):
    """Holds the JIT to one tier."""
    monkeypatch.setenv("ROC_TIER", request.param)
    return request.param


@pytest.fixture
def rng():
    return np.random.default_rng(2024)
