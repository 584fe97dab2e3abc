"""The built site has every public name. It needs the build, so tox names this file; pytest doesn't collect it."""

import ast
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]


def public_names(module):
    path = module.replace(".", "/")
    for file in [*ROOT.glob(f"packages/*/src/{path}.py"), *ROOT.glob(f"packages/*/src/{path}/__init__.py")]:
        if listed := re.search(r"(?ms)^__all__ = (\[.*?\])", file.read_text()):
            yield from ast.literal_eval(listed[1])


@pytest.mark.parametrize("page", sorted(ROOT.glob("docs/api-*.md")), ids=lambda page: page.name)
def test_each_public_name_is_on_its_page(page):
    """Modules, and names that are assigned several at once, get no entry by themselves: the page must name them."""
    text, html = page.read_text(), (ROOT / "dist/manual" / page.stem / "index.html").read_text()
    entries = {each.rpartition(".")[2] for each in re.findall(r'<h[23] id="(roc_[\w.]+)"', html)}
    names = {name for module in re.findall(r"(?m)^::: (\S+)", text) for name in public_names(module)}
    assert entries
    assert names - entries - set(re.findall(r"`(\w+)`", text)) == set()
