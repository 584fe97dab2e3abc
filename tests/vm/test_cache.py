"""Whatever happens to the cache, results stay right."""

import os
import random
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from roc_vm.native import cache

SAXPY = Path(__file__).parents[2] / "examples" / "kernels" / "saxpy.gfx942.hsaco"
SCRIPT = f"""
import sys, numpy as np, roc_vm
x, y = np.arange(64, dtype="f"), np.ones(64, "f")
roc_vm.load({str(SAXPY)!r})["saxpy"].launch(1, 64, [2, x, y, 64])
assert (y == 2 * x + 1).all()
print("compiled" if "roc_isa.decoder" in sys.modules else "cached")
"""


def start(folder, **environment):
    environment = os.environ | {"ROC_CACHE_DIR": str(folder)} | environment
    return subprocess.Popen([sys.executable, "-c", SCRIPT], env=environment, stdout=subprocess.PIPE, text=True)


def finish(process):
    output = process.communicate()[0].strip()
    assert process.returncode == 0
    return output


def entries(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


@pytest.mark.slow
def test_life_of_a_cache(tmp_path):
    folder = tmp_path / "cache"
    assert "compiled" in [finish(process) for process in [start(folder) for _ in range(3)]]
    assert finish(start(folder)) == "cached"
    assert not any(stat.S_IMODE(path.stat().st_mode) & 0o077 for path in [folder, *folder.rglob("*")])
    assert finish(start(folder, ROC_CHUNK="4")) == "compiled"

    rng, files = random.Random(0), entries(folder)
    contents = [path.read_bytes() for path in files]
    for index, (path, data) in enumerate(zip(files, contents, strict=True)):
        spot = rng.randrange(len(data))
        path.write_bytes(
            [data[:spot], data[:spot] + bytes([data[spot] ^ 1]) + data[spot + 1 :], contents[index - 1]][index % 3]
        )
    assert finish(start(folder)) == "compiled"
    assert finish(start(folder)) == "cached"

    for path in entries(folder):
        path.chmod(0o666)
    assert finish(start(folder)) == "compiled"


def test_folder_that_cannot_be_written(tmp_path):
    (tmp_path / "file").write_text("")
    assert finish(start(tmp_path / "file" / "cache")) == "compiled"


def test_size_is_bounded(tmp_path, monkeypatch):
    monkeypatch.setenv("ROC_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cache, "MAX_BYTES", 160_000)
    store = cache.Cache("test")
    for number in range(600):
        store.put(str(number), bytes(1000))
    assert sum(path.stat().st_size for path in entries(tmp_path)) <= 160_000
    assert store.get("0") is None


@pytest.mark.parametrize("layout", ["lone.py", "package/deep/rules.py"])
def test_key_follows_a_plugins_sources(layout, tmp_path):
    file = tmp_path / layout
    file.parent.mkdir(parents=True, exist_ok=True)
    digests = set()
    for text in "a = 1", "a = 2":
        file.write_text(text)
        module = type(sys)("a_plugin")
        module.__dict__.update(
            {"__file__": str(file)} if layout == "lone.py" else {"__path__": [str(tmp_path / "package")]}
        )
        digests.add(cache._sources_digest((module,)))
    assert len(digests) == 2
