"""The site and the README list every page, in one order, and the API reference has every public module."""

import re
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[3]


def pages_in(entry):
    if isinstance(entry, str):
        return [entry]
    return [page for each in (entry.values() if isinstance(entry, dict) else entry) for page in pages_in(each)]


NAVIGATION = pages_in(yaml.safe_load((ROOT / "mkdocs.yml").read_text())["nav"])


def test_the_navigation_has_each_page_once():
    assert sorted(NAVIGATION) == sorted(str(page.relative_to(ROOT / "docs")) for page in ROOT.glob("docs/**/*.md"))


def test_the_readme_lists_the_pages_in_the_same_order():
    table = (ROOT / "README.md").read_text().partition("## Manual")[2]
    assert re.findall(r"\]\(docs/([\w-]+\.md)\)", table) == NAVIGATION


def test_the_api_reference_has_each_package_and_extending_module():
    documented = {
        name for page in NAVIGATION for name in re.findall(r"(?m)^::: (\S+)", (ROOT / "docs" / page).read_text())
    }
    public = {
        ".".join(file.relative_to(source).with_suffix("").parts).removesuffix(".__init__")
        for source in ROOT.glob("packages/*/src")
        for file in [*source.glob("*/__init__.py"), *source.rglob("extending.py")]
        if "__all__" in file.read_text()
    }
    assert "roc_vm.extending" in public
    assert public - documented == set()
