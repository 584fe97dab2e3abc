"""`roc exec`: runs any command as if the machine had the GPU."""

import importlib.util
import os
import signal
import sys
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from roc_cli import probes
from roc_cli.options import Arch, Check, Engine, Matrix, UsageError, refuse_together

CONTEXT = {"allow_interspersed_args": False}
"""Options after the command's name are the command's own."""

Command = Annotated[list[str], typer.Argument(metavar="-- COMMAND...", help="The program, and its arguments.")]
ProfileFolder = Annotated[
    Path | None, typer.Option("--profile", metavar="FOLDER", help="Save a profile of each kernel there, as JSON.")
]
Devices = Annotated[int | None, typer.Option(metavar="N", min=1, max=64, help="How many GPUs there are; 1 by default.")]

_CANNOT_RUN, _NOT_FOUND = 126, 127


def exec(
    command: Command,
    arch: Arch = None,
    check: Check = None,
    engine: Engine = None,
    matrix: Matrix = None,
    profile: ProfileFolder = None,
    devices: Devices = None,
) -> None:
    """Run a command as if the machine had the GPU.

    PyTorch, Triton and HIP programs see it, in child processes too. It is a gfx942 unless --arch names another. The
    exit code is the command's. A HIP source file (.hip, .cu or .cpp) is built first.

    \b
    Example:
      roc exec --arch gfx1100 -- rocminfo
    """
    from roc_vm import startup
    from roc_vm.launch.settings import check_setting, matrix_setting

    is_checked = check_setting() if check is None else check
    refuse_together(check=is_checked, profile=profile)
    environment = _environment_as_given()
    settings = {
        "ROC_EXEC": "1",
        "ROC_ARCH": _gpu(arch or os.environ.get("ROC_ARCH")),
        "ROC_CHECK": None if is_checked is None else str(int(is_checked)),
        "ROC_ENGINE": _engine(engine or os.environ.get("ROC_ENGINE")),
        "ROC_MATRIX": matrix_setting(matrix),
        "ROC_PROFILE": profile and _folder(profile),
        "ROC_DEVICES": devices and str(devices),
        "ROC_PYTHON": sys.executable,
        "PATH": probes.FOLDER + os.pathsep + environment.get("PATH", os.defpath),
        "PYTHONPATH": startup.python_path(environment),
    }
    environment |= {name: value for name, value in settings.items() if value}
    if importlib.util.find_spec("roc_hip"):
        from roc_hip import prepare_command

        command = prepare_command(command, environment)
    _become(command, environment)


def _environment_as_given() -> dict[str, str]:
    """Return the environment without what Python adds to it: in the C locale, Python sets `LC_CTYPE`."""
    if sys.platform != "linux":
        return dict(os.environ)
    entries = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")
    return {name: value for name, _, value in (entry.partition("=") for entry in entries) if name}


def _gpu(name: str | None) -> str:
    from roc_vm.device.choice import DEFAULT_ARCH, gpu_architecture

    return gpu_architecture(name).name if name else DEFAULT_ARCH


def _engine(name: str | None) -> str | None:
    if name:
        from roc_vm.engines.plugin import find_engine

        find_engine(name)
    return name


def _folder(path: Path) -> str:
    if path.exists() and not path.is_dir():
        raise UsageError(f"--profile {path}: name a folder, not a file")
    path.mkdir(parents=True, exist_ok=True)
    return str(path.resolve())


def _become(command: list[str], environment: dict[str, str]) -> NoReturn:
    """Replace this process, so that the command gets its signals, and ends it in its own way."""
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        os.execvpe(command[0], command, environment)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        print(f"roc: can't run {command[0]!r}: {reason}", file=sys.stderr)
        raise typer.Exit(_NOT_FOUND if isinstance(error, FileNotFoundError) else _CANNOT_RUN) from None
