"""The cases of programs/api.hip, which check themselves."""

import re
from pathlib import Path

import pytest

CASES = re.findall(r"^CASE\((\w+)\)", (Path(__file__).with_name("programs") / "api.hip").read_text(), re.MULTILINE)
WITH_DEVICE_CODE = ("properties", "arguments_and_lds", "symbols", "cooperative")


@pytest.mark.parametrize(
    ("case", "arch"), [*((case, "gfx942") for case in CASES), *((case, "gfx1200") for case in WITH_DEVICE_CODE)]
)
def test_case(build, run, case, arch):
    done = run(build("api", arch), case, ROC_ARCH=arch, ROC_DEVICES="2")
    assert (done.returncode, done.stdout, done.stderr) == (0, "ok\n", "")
