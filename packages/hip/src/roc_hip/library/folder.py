"""The folder of generated libraries. There is one in the cache for each Python and each state of the generator."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import sys
import sysconfig
import tempfile
from pathlib import Path

from roc_isa import RocError
from roc_vm.native.cache import cache_folder, is_private

MAJOR_VERSIONS = (5, 6, 7)
_PREFIXES = {"libamdhip64.so": "", "libhiprtc.so": "hiprtc"}
"""Each library, and how the names of its functions start."""


def is_supported() -> bool:
    """Tell whether the library can be made for this platform."""
    return sys.platform == "linux" and os.uname().machine == "x86_64"


@functools.cache
def library_folder() -> Path:
    """Return a folder that has libamdhip64 and libhiprtc, to link against or to put on `LD_LIBRARY_PATH`.

    The libraries run HIP in this installation of Python, so they are of no use on another machine.
    """
    if not is_supported():
        raise RocError("HIP programs run only on Linux on x86-64")
    # The first entry is the script's folder or the current one, which says nothing about where roc is.
    path = [os.path.abspath(each) for each in sys.path[0 if sys.flags.safe_path else 1 :]]
    digest = hashlib.sha256(ascii((sys.executable, sys.version, path)).encode())
    for source in sorted(Path(__file__).parent.glob("*.*")):
        digest.update(source.read_bytes())
    folder = cache_folder().absolute() / "hip" / digest.hexdigest()[:24]
    with contextlib.suppress(OSError):
        if not folder.exists():
            for parent in folder.parent.parent, folder.parent:
                parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=folder.parent) as draft:
                _generate(Path(draft), path).rename(folder)
    # The loader would split the folder's name at these.
    if os.path.isdir(folder) and is_private(folder.stat()) and not {":", ";"} & set(str(folder)):
        return folder
    return _generate(Path(tempfile.mkdtemp(prefix="roc-hip-")), path)


def _generate(folder: Path, path: list[str]) -> Path:
    from roc_hip.library.linker import compile_shim, link
    from roc_hip.library.shim import Interpreter

    interpreter = Interpreter(sys.executable, _find_libpython(), sys.version_info[:2], path)
    for major in MAJOR_VERSIONS:
        compiled = compile_shim(interpreter, major)
        for name, prefix in _PREFIXES.items():
            (folder / f"{name}.{major}").write_bytes(link(compiled, f"{name}.{major}", prefix))
    for name in _PREFIXES:
        (folder / name).symlink_to(f"{name}.{MAJOR_VERSIONS[-1]}")
    return folder


def _find_libpython() -> str:
    """Look for the file itself: conda's Python says that it has only a static library, and has both."""
    name = f"libpython{sysconfig.get_config_var('LDVERSION')}.so.1.0"
    folders = [Path(sys.base_prefix, "lib"), Path(sysconfig.get_config_var("LIBDIR") or "")]
    return next((str(each / name) for each in folders if (each / name).exists()), "")
