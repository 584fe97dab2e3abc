"""docs/table-format.md covers what the tables hold."""

import re
from pathlib import Path

import pytest

import roc_isa
from roc_isa.amdgpu.encoding.codec import AmdCodec
from roc_isa.amdgpu.encoding.field import Field
from roc_isa.amdgpu.encoding.processor import Processor
from roc_isa.amdgpu.encoding.slot import KINDS
from roc_isa.amdgpu.encoding.table import Table

ROOT = Path(__file__).parents[3]
PAGE = (ROOT / "docs" / "table-format.md").read_text()
TABLES = {f"{path.parts[-3]}/{path.name}": path.read_text() for path in ROOT.glob("packages/*/src/*/tables/*.txt")}


def section(title):
    return PAGE.partition(f"\n## {title}\n")[2].partition("\n## ")[0]


def quoted(text):
    return set(re.findall(r"`([^`]+)`", text))


def paragraphs(table, kind):
    """Return the words of each line of each paragraph of a kind."""
    return [[line.split() for line in each.splitlines()] for each in table.split("\n\n") if each.startswith(f"{kind} ")]


def test_every_kind_of_slot_has_a_row():
    rows = re.findall(r"^\|([^|]+)\|[^|]+\|[^|]*\|$", section("Slot kinds"), re.MULTILINE)
    assert quoted(" ".join(rows)) == KINDS.keys()


@pytest.mark.parametrize("name", sorted(TABLES))
def test_every_kind_setting_and_flag_in_use_is_described(name):
    formats, profiles, sections = (paragraphs(TABLES[name], kind) for kind in ("format", "profile", "for"))
    slots = [slot for _, *lines in formats for slot in lines]
    words = {slot[1] for slot in slots} | {setting.partition("=")[0] for slot in slots for setting in slot[3:]}
    assert {"register", "at"} <= words <= quoted(section("Slot kinds"))
    flags = {flag for heading, *_ in formats for flag in heading[5:]}
    flags |= {flag for _, *forms in profiles for form in forms for flag in form[5].split(",")} - {"-"}
    flags |= {flag for _, *rows in sections for row in rows for flag in row[5:]}
    assert {"VALU", "reads:"} <= {re.sub(":.*", ":", flag) for flag in flags} <= quoted(section("Flags"))


@pytest.mark.parametrize("name", sorted(TABLES))
def test_each_profile_has_a_signature_of_its_own(name):
    profiles = paragraphs(TABLES[name], "profile")
    assert len({heading[1] for heading, *_ in profiles}) == len(profiles) > 0
    for heading, *forms in profiles:
        assert re.match(r"([\w.]+)\(.*\)", heading[1])[1] in {form[0] for form in forms}


def test_the_example_decodes():
    target = roc_isa.target("gfx1100")
    table = Table([re.search(r"```text\n(.*?)```", PAGE, re.DOTALL)[1]], Processor(target.arch, target.generation, 32))
    assert AmdCodec(table).identify(0xB005_1234, 4)[3] == "s_movk_i32 s5, 0x1234"  # As llvm-mc has it.


@pytest.mark.parametrize(
    ("text", "bits"), [("16:7", range(16, 23)), ("18:7,0", [*range(18, 25), 0]), ("0:6@1", [None, *range(6)])]
)
def test_the_examples_of_fields(text, bits):
    assert f"`{text}`" in section("Fields")
    assert [Field(text).put(1 << place) for place in range(len(bits))] == [0 if b is None else 1 << b for b in bits]
