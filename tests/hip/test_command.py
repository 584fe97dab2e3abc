import sys
from pathlib import Path

import pytest

VECTOR_ADD = Path(__file__).with_name("programs") / "vector_add.hip"
ROC = sys.executable, "-m", "roc_cli"


@pytest.mark.parametrize("arch", ["gfx942", "gfx1200"])
def test_a_source_file_is_built_and_run(run, arch):
    done = run(*ROC, "exec", "--arch", arch, "--", VECTOR_ADD)
    assert (done.returncode, done.stdout, done.stderr) == (0, "1000 of 1000 are right\n", "")
