"""`roc run` with --check, --shuffle, --trace and --profile."""

import json
import os
import shutil
import subprocess
from xml.etree import ElementTree

import pytest

from tests.support import opencl
from tests.support.command import KERNELS, output, refusal, roc

SAXPY = ["run", KERNELS / "saxpy.gfx942.hsaco", "--grid=2", "--block=64"]
SAXPY += ["--arg=2.0", "--arg=arange:f32:96", "--arg=ones:f32:96", "--arg=96"]
HOSTILE = "<img src=x onerror=document.title=1>&amp;"
STAND_IN = "k" * len(HOSTILE)
TRANSPOSE = f"""
#line 1 "{HOSTILE}.cl"
kernel void {STAND_IN}(global float *out, int skip) {{
  volatile local float tile[64 * 32];
  tile[32 * ITEM] = ITEM;
  if (skip) tile[1] = 0;
  out[32 * ITEM] = tile[32 * ITEM] * 3;
}}
"""


def command(folder, source, *options):
    path = folder / "k.o"
    path.write_bytes(opencl.code_object(source, "gfx942", "-g").replace(STAND_IN.encode(), HOSTILE.encode()))
    return "run", path, *options


def test_check_is_silent_on_a_sound_kernel():
    assert output(*SAXPY, "--check") == output(*SAXPY)


def test_check_gives_every_finding_a_line(tmp_path):
    stores = "".join(f"out[{64 * row} + ITEM] = GROUP;" for row in range(12))
    source = f"kernel void k(global int *out) {{ {stores} }}"
    outcome = roc(*command(tmp_path, source, "--grid=2", "--block=64", "--arg=out:i32:768", "--check"))
    lines = outcome.err.splitlines()
    assert (outcome.status, outcome.out, len(lines)) == (1, "", 12)
    assert all(line.startswith("roc: kernel 'k'") and "race" in line for line in lines)


def test_shuffle_is_reproducible(tmp_path):
    source = "kernel void k(global int *next, global int *order) { order[ADD(next, 1)] = GROUP; }"
    run = command(tmp_path, source, "--grid=20", "--block=1", "--arg=out:i32:1", "--arg=o=out:i32:20", "--print=o")
    first, again, other = (output(*run, f"--shuffle={seed}") for seed in (0, 0, 1))
    assert first == again != other
    assert sorted(map(int, first.partition("= [")[2].strip("]\n").split())) == list(range(20))


def test_trace_has_only_what_is_chosen():
    *lines, result = output(
        *SAXPY, "--trace", "--workgroup=1", "--wave=0", "--lane=1,30-32", "--expect=x=arange:f32:96"
    ).splitlines()
    assert all(line.startswith("1,0,0 w0 ") for line in lines)
    assert next(line for line in lines if "v_fmac_f32" in line).endswith("= [131.0, 189.0, 191.0]")
    assert "; saxpy.cl:5" in "\n".join(lines)
    assert result == "x: as expected"


def test_profile_as_a_table_and_as_json():
    words = " ".join(output(*SAXPY, "--profile").split())
    assert "FLOPs 192 " in words
    assert "global bytes 1,152 " in words
    outcome = roc(*SAXPY, "--profile", "--json")
    counts = json.loads(outcome.out)
    assert (counts["waves"], counts["flops"], counts["traffic"]["global"]["bytes_written"]) == (2, 192, 384)
    assert counts["instructions"] == sum(each["executions"] for each in counts["code"]) == 2 * len(counts["code"])
    assert outcome.err.startswith("y: f32[96]")


def test_a_failed_comparison_still_gives_the_profile():
    outcome = roc(*SAXPY, "--profile", "--json", "--expect=y=ones:f32:96")
    assert (outcome.status, json.loads(outcome.out)["flops"]) == (1, 192)


def test_a_fault_leaves_an_older_page_alone(tmp_path):
    page = tmp_path / "page.html"
    page.write_text("older")
    assert roc(*SAXPY[:-1], "--arg=128", "--profile", "--html", page).status == 1
    assert page.read_text() == "older"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--check", "--profile"], "can't be used together"),
        (["--lane=1"], "need --trace"),
        (["--json"], "need --profile"),
        (["--trace", "--lane=7-3"], "rising range"),
        (["--trace", "--lane=64"], "no lane 64"),
        (["--trace", "--workgroup=0,1"], "no workgroup (0, 1, 0)"),
        (["--trace", "--workgroup=x"], "--workgroup"),
        (["--shuffle=-1"], "at least 0"),
        (["--profile", "--html=nowhere/page.html"], "a folder that exists"),
        (["--profile", "--html", KERNELS / "saxpy.cl"], "name a .html file"),
    ],
)
def test_bad_options(options, message):
    assert message in refusal(*SAXPY, *options)


PROBE = """<script>
addEventListener("load", () => {
  const all = selector => [...document.querySelectorAll(selector)];
  const shown = () => all("#assembly tr[id]").filter(row => row.offsetHeight).length;
  const found = {title: document.title, heading: all("h1")[0].innerText, rows: shown(), images: document.images.length};
  found.figures = Object.fromEntries(all("dl div").map(x => [x.firstChild.innerText, x.querySelector("b").innerText]));
  found.wasteful = all(".wasteful").map(cell => [cell.innerText, cell.nextSibling.innerText]);
  found.bars = all(".charts .bar").map(x => x.offsetWidth > 50 && getComputedStyle(x).backgroundImage != "none");
  found.links = all("a").map(link => document.getElementById(link.hash.slice(1)) !== null);
  found.requests = performance.getEntriesByType("resource").length;
  found.overflows = document.documentElement.scrollWidth > innerWidth;
  all("#hide")[0].click();
  found.rowsThatRan = shown();
  document.documentElement.textContent = JSON.stringify(found);
});
</script>"""


def in_browser(page):
    """Return what `PROBE` finds once Chromium has laid a page out."""
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium")
    probed = page.with_name("probed.html")
    probed.write_bytes(page.read_bytes() + PROBE.encode())
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync", f"--user-data-dir={page.parent / 'browser'}"]
    flags += ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    done = subprocess.run(
        [chromium, *flags, "--window-size=1300,900", "--dump-dom", probed.as_uri()], capture_output=True, timeout=120
    )
    return json.loads(ElementTree.fromstring(done.stdout).text)


def test_the_page_in_a_browser(tmp_path):
    page = tmp_path / "page.html"
    run = command(tmp_path, TRANSPOSE, "--block=64", "--arg=out:f32:2048", "--arg=0", "--profile", "--json")
    counts = json.loads(roc(*run, "--html", page).out)
    found = in_browser(page)
    assert (found["heading"], found["title"], found["images"]) == (HOSTILE, f"{HOSTILE}: roc profile", 0)
    assert (found["figures"]["FLOPs"], found["figures"]["LDS bank conflicts"]) == ("64", str(2 * 2 * 31))
    assert found["wasteful"] == [
        ["256 B, 64 cycles (2 at best)", f"{HOSTILE}.cl:3"],
        ["256 B, 64 cycles (2 at best)", f"{HOSTILE}.cl:5"],
        ["256 B, 64 lines (2 at best)", f"{HOSTILE}.cl:5"],
    ]
    assert set(found["bars"]) == set(found["links"]) == {True}
    assert (found["requests"], found["overflows"]) == (0, False)
    assert found["rows"] == len(counts["code"]) > found["rowsThatRan"] == found["rows"] - len(counts["never_run"])
