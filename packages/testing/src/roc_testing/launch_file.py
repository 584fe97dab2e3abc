"""Launch files: a kernel, its arguments and its expected results, in TOML."""

from __future__ import annotations

import contextlib
import os
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from roc_isa import RocError, architectures
from roc_isa.amdgpu.objects import list_targets
from roc_isa.amdgpu.objects.targets import parse_target_id, requested_target
from roc_isa.amdgpu.source import compile_source, is_assembly, is_source
from roc_testing.sections import parse_sections
from roc_testing.targets import one_of_each_family, parse_targets, processor
from roc_vm.jobs import Expectation, Job, JobError, parse_arguments, parse_expected
from roc_vm.jobs.types import parse_shape
from roc_vm.launch.geometry import DEFAULT_STACK_BYTES

VERSION = 1
SUFFIX = ".launch.toml"
MAX_SIZE = 16 << 20

Table = dict[str, Any]
_NUMBER = (int, float)
_SIZE = (int, str, list)
_LAUNCH_KEYS: Mapping[str, tuple[type, ...]] = {
    "file": (str,),
    "flags": (list,),
    "wave_size": (int,),
    "kernel": (str,),
    "grid": _SIZE,
    "block": _SIZE,
    "global_size": _SIZE,
    "cluster": _SIZE,
    "shared_bytes": (int,),
    "stack_bytes": (int,),
    "args": (list,),
    "buffers": (list,),
    "expect": (dict,),
    "rtol": _NUMBER,
    "atol": _NUMBER,
}
_FILE_KEYS = {"version": (int,), "archs": (list, str), "arch": (dict,), **_LAUNCH_KEYS}
_EXPECT_KEYS = {"value": (str, list, *_NUMBER), "rtol": _NUMBER, "atol": _NUMBER}
_KIND_NAMES = {int: "a whole number", float: "a number", str: "a string", list: "an array", dict: "a table"}


class LaunchFile:
    """One launch file. Its paths start from its own folder."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        with self._blamed():
            self._table = _read(self.path)
            _check_keys(self._table, _FILE_KEYS)
            for name, overrides in self._table.get("arch", {}).items():
                _check_keys(overrides, _LAUNCH_KEYS, f"arch.{name}.")
            self._sections = parse_sections(self._table["arch"])

    def targets(self, wanted: list[str] | None = None) -> list[str]:
        """Return the targets that it runs on or, given some, those of them that it can run on."""
        with self._blamed():
            own, default = self._own_targets, self._default_targets()
        return default if wanted is None else [each for each in wanted if _runs_on(own, each)]

    def job(self, arch: str | None = None) -> Job:
        """Compile its source, read its arrays, and return its launch for a target: by default, its first."""
        wanted = None if arch is None else parse_targets([arch])
        target = next(iter(self.targets(wanted)), None)
        with self._blamed():
            if target is None:
                raise JobError(f"it is not for {arch}, but for {', '.join(self._own_targets or ())}")
            table, folder = self._for_target(target), self.path.parent
            if "grid" in table and "global_size" in table:
                raise JobError("give either `grid` or `global_size`")
            args = parse_arguments(map(_text, table.get("args", ())), folder)
            args = [replace(each, is_from_launch_file=True) for each in args]
            return Job(
                self._code(table, target),
                target,
                table.get("kernel"),
                _size(table, "grid") or (1,),
                _size(table, "block"),
                table.get("shared_bytes", 0),
                args,
                parse_arguments(map(_text, table.get("buffers", ())), folder, len(args)),
                [_expectation(name, entry, table, folder) for name, entry in table.get("expect", {}).items()],
                _size(table, "global_size"),
                _size(table, "cluster"),
                table.get("stack_bytes", DEFAULT_STACK_BYTES),
            )

    def read_inputs(self, arch: str | None) -> None:
        """Open each file that a launch would, for a caller who watches. It runs no clang, and passes over errors."""
        table, folder = self._for_target(arch) if arch else self._table, self.path.parent
        failures = contextlib.suppress(RocError, OSError, ValueError, KeyError)
        with failures:
            file = self._file(table, processor(arch or ""))
            if is_assembly(file):
                self._code(table, arch)
            elif file.is_file():
                file.open("rb").close()
        for text in (*table.get("args", ()), *table.get("buffers", ())):
            with failures:
                parse_arguments([_text(text)], folder)
        for name, entry in table.get("expect", {}).items():
            with failures:
                _expectation(name, entry, table, folder)

    def _default_targets(self) -> list[str]:
        """Return its own targets, and one more for each section that none of those would use."""
        own = self._own_targets
        targets = one_of_each_family() if own is None else list(own)
        for section in reversed(self._sections):
            if any(map(section.applies_to, filter(_is_installed, targets))):
                continue
            target = next((each for each in section.targets() if _runs_on(own, each)), None)
            if target is None:
                runs_on = ", ".join(own or ["AMD GPUs"])
                raise JobError(f"[arch.{section.name}] can't apply: the file is for {runs_on}; list others in `archs`")
            targets.append(target)
        return targets

    @cached_property
    def _own_targets(self) -> list[str] | None:
        """Return the targets that it names or has code for; None if it is a source that compiles for any."""
        if "archs" in self._table:
            targets = parse_targets([_text(self._table["archs"])])
            if not targets:
                raise JobError("`archs` is empty")
            return targets
        if "file" not in self._table:
            raise JobError("`file` is missing: name a code object or a source")
        file = self._file(self._table, "{arch}")
        if "{arch}" in self._table["file"]:
            found = [each.name for each in architectures() if self._file(self._table, each.name).exists()]
            if not found:
                raise JobError(f"{file} exists for no installed architecture")
            return found
        if is_source(file) and not is_assembly(file):
            return None
        return list(list_targets(self._code(self._table, None)))

    def _for_target(self, target: str) -> Table:
        """Return its keys, under those of the target's family, under those of the target itself."""
        table = self._table
        for section in self._sections:
            if section.applies_to(target):
                expect = table.get("expect", {}) | section.keys.get("expect", {})
                table = table | section.keys | {"expect": expect}
        return table

    def _code(self, table: Table, target: str | None) -> Path | bytes:
        if "file" not in table:
            raise JobError("`file` is missing: name a code object or a source")
        file = self._file(table, processor(target or ""))
        flags = [_text(flag).replace("{folder}", str(self.path.parent)) for flag in table.get("flags", ())]
        if is_source(file):
            return compile_source(file, target, flags=flags, wave_size=table.get("wave_size"))
        if flags or "wave_size" in table:
            raise JobError("`flags` and `wave_size` are for source files")
        if file.exists() and not file.is_file():
            raise JobError(f"{file}: not a regular file")
        return file

    def _file(self, table: Table, arch: str) -> Path:
        return self.path.parent / str(table["file"]).replace("{arch}", arch)

    @contextlib.contextmanager
    def _blamed(self) -> Iterator[None]:
        try:
            yield
        except (RocError, OSError, ValueError) as error:
            raise JobError(f"{self.path}: {getattr(error, 'strerror', None) or error}") from None


def _is_installed(target: str) -> bool:
    """A bundle may have code for processors that no plugin provides."""
    return any(each.name == processor(target) for each in architectures())


def _runs_on(own: list[str] | None, wanted: str) -> bool:
    """Tell whether code for one of a file's own targets serves another."""
    targets = filter(None, map(parse_target_id, own or ()))
    return own is None or any(each.runs_on(requested_target(wanted)) for each in targets)


def _read(path: Path) -> Table:
    if path.exists() and not path.is_file():
        raise JobError("not a regular file")
    with path.open("rb") as file:
        data = file.read(MAX_SIZE + 1)
    if len(data) > MAX_SIZE:
        raise JobError(f"longer than the limit of {MAX_SIZE >> 20} MiB: keep arrays in .npy files")
    try:
        table = _lower_keys(tomllib.loads(data.decode("utf-8-sig")))
    except UnicodeDecodeError:
        raise JobError("not UTF-8 text, which TOML must be") from None
    except (ValueError, RecursionError) as error:
        raise JobError(f"not valid TOML: {error}") from None
    version = table.get("version")
    if type(version) is not int:
        raise JobError(f"a launch file begins with `version = {VERSION}`, the number without quotes")
    if version != VERSION:
        raise JobError(f"it has format version {version!r}, and this roc reads version {VERSION}")
    table["arch"] = _map_tables(table.get("arch", {}))
    return table


def _map_tables(tables: Any) -> Any:
    if not isinstance(tables, dict) or not all(isinstance(each, dict) for each in tables.values()):
        raise JobError('`arch` holds tables, as in [arch.gfx942]; to choose targets, write archs = ["gfx942"]')
    return {name: _lower_keys(table) for name, table in tables.items()}


def _lower_keys(table: Table) -> Table:
    lowered = {key.lower(): value for key, value in table.items()}
    if len(lowered) < len(table):
        raise JobError("two keys differ only in their letter case")
    return lowered


def _check_keys(table: Table, kinds: Mapping[str, tuple[type, ...]], prefix: str = "") -> None:
    for key, value in table.items():
        if key not in kinds:
            from roc_isa.assembly.lexer import suggest

            raise JobError(f"unknown key {prefix + key!r}{suggest(key, kinds)}")
        if type(value) not in kinds[key]:
            raise JobError(f"`{prefix}{key}` must be {' or '.join(_KIND_NAMES[kind] for kind in kinds[key])}")


def _text(value: object) -> str:
    """Return a string, a number or an array of those, as it would be on the command line."""
    if isinstance(value, list):
        return ",".join(map(_text, value))
    if type(value) not in (str, *_NUMBER):
        raise JobError(f"{str(value)[:40]} is neither a string nor a number")
    return str(value)


def _size(table: Table, key: str) -> tuple[int, ...] | None:
    return parse_shape(_text(table[key]), f"`{key}`") if key in table else None


def _expectation(name: str, entry: Any, table: Table, folder: Path) -> Expectation:
    own = _lower_keys(entry) if isinstance(entry, dict) else {"value": entry}
    _check_keys(own, _EXPECT_KEYS, f"expect.{name}.")
    if "value" not in own:
        raise JobError(f"`expect.{name}.value` is missing")
    text = _text(own["value"]) + "," * isinstance(own["value"], list)
    tolerances = table | own
    return Expectation(name, parse_expected(text, folder), tolerances.get("rtol"), tolerances.get("atol"))
