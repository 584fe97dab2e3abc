"""The conformance kit passes roc's own plugins, and finds the faults that plugin authors make."""

import json
import subprocess
import sys

import pytest

from roc_testing import conformance
from tests.support.command import ROOT

EXAMPLE = (ROOT / "examples" / "plugin" / "roc_nand.py").read_text()
CHECK = """
import json, sys, types
from roc_isa.registry import registry
from roc_testing import conformance
module = sys.modules["subject"] = types.ModuleType("subject")
exec(sys.stdin.read(), vars(module))
registry().register("subject", module)
print(json.dumps(conformance.problems("subject", ["gfx942"])))
"""


@pytest.mark.parametrize("plugin", ["cdna", "rdna", "gfx1250", "riscv"])
def test_our_plugins_conform(plugin):
    assert conformance.problems(plugin, sample=40) == []


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("ROC_HOOK_VERSION = 1", "", "ROC_HOOK_VERSION"),
        ("@hookimpl\ndef roc_selection", "def roc_selection", "lacks @hookimpl"),
        ("arch.family not in FAMILIES", "False", "doesn't return None"),
        ("0x2F0", "0x113", "v_and_b32"),
        ('valu("v_nand_b32")', 'valu("v_nand_u32")', "neither defined nor excluded"),
        ("return ~(a & b)", "return a.nand(b)", "running v_nand_b32"),
        ('"v_nand_b32 {d}', '"v_nand_u32 {d}', "no processor has"),
    ],
)
def test_faults_are_found(old, new, words):
    found = subprocess.check_output([sys.executable, "-c", CHECK], input=EXAMPLE.replace(old, new), text=True)
    assert any(words in problem for problem in json.loads(found))


def test_a_plugin_that_is_not_installed_does_not_pass():
    assert conformance.problems("absent") == ["plugin 'absent' is not usable: it is not installed"]
