"""Checks that a plugin keeps the promises that roc's hooks rely on.

In a plugin's tests: `assert conformance.problems("my_plugin") == []`. Whether its instructions compute the right
values is for the plugin's own tests to say.
"""

from __future__ import annotations

import contextlib
import random
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import roc_vm
from roc_isa import (
    Architecture,
    Decoder,
    InvalidInstruction,
    RocError,
    Unsupported,
    assemble,
    get_architecture,
    hooks,
    target,
)
from roc_isa.registry import registry
from roc_isa.semantics import coverage, semantics_for
from roc_isa.semantics.verify import InvalidTrace, verify

_STRANGER = Architecture("stranger", "stranger", -1, isa="stranger")
_RANDOM_WORDS = 200


def problems(plugin: str, archs: Iterable[str] | None = None, sample: int | None = None) -> list[str]:
    """Return what is wrong with an installed plugin, given the name of its entry point.

    `archs` are the processors to try: by default, the first of each family that it provides or extends.
    `sample` limits the opcodes that are tried on each to a seeded choice of so many.
    """
    if plugin not in registry().plugins:
        return [f"plugin {plugin!r} is not usable: {registry().broken.get(plugin, 'it is not installed')}"]
    subject = _Plugin(registry().plugins[plugin], sample)
    found = list(_guarded("the plugin", subject.check_declarations))
    chosen = _first_of_each_family(subject) if archs is None else [get_architecture(each) for each in archs]
    if not chosen:
        found.append("it answers no hook for any installed processor")
    for arch in chosen:
        for check in (subject.check_encodings, subject.check_semantics, subject.check_matrix_shapes):
            found += _guarded(arch.name, check, arch)
    found += _guarded("selection", subject.check_selection, chosen)
    if plugin in registry().broken:
        found.append(f"roc set it aside: {registry().broken[plugin]}")
    return list(dict.fromkeys(found))


def _guarded(place: str, check: Callable[..., Iterator[str]], *arguments: Any) -> Iterator[str]:
    """Yield a check's findings. An exception is one too."""
    try:
        yield from (f"{place}: {problem}" for problem in check(*arguments))
    except Exception as error:
        yield f"{place}: {type(error).__name__}: {error}"


def _first_of_each_family(plugin: _Plugin) -> list[Architecture]:
    first: dict[str, Architecture] = {}
    for arch in registry().architectures():
        if arch.family not in first and plugin.concerns(arch):
            first[arch.family] = arch
    return list(first.values())


class _Plugin:
    def __init__(self, module: Any, sample: int | None) -> None:
        self._module, self._sample = module, sample
        self._provided: list[Architecture] = list(getattr(module, "roc_architectures", list)() or ())
        self._hooks = [name for name in dir(hooks) if name.startswith("roc_") and name != "roc_architectures"]

    def concerns(self, arch: Architecture) -> bool:
        """Tell whether it has anything for a processor, or fails when it is asked."""
        try:
            return arch in self._provided or any(self._answer(hook, arch) is not None for hook in self._hooks)
        except Exception:
            return True

    def check_declarations(self) -> Iterator[str]:
        if not hasattr(self._module, "ROC_HOOK_VERSION"):
            yield f"it doesn't state ROC_HOOK_VERSION = {hooks.HOOK_VERSION}"
        for name in ("roc_architectures", *self._hooks):
            if hasattr(self._module, name) and not hasattr(getattr(self._module, name), "roc_impl"):
                yield f"{name} lacks @hookimpl, so it is never called"
        for hook in self._hooks:
            if self._answer(hook, _STRANGER) is not None:
                yield f"{hook} doesn't return None for a processor that it can't know"
        for arch in self._provided:
            if not re.fullmatch(r"[a-z0-9_-]+", arch.name + arch.family) or not arch.wave_sizes:
                yield f"{arch.name!r} needs a name and a family in lower case, and a wave size"
            elif get_architecture(arch.name) != arch:
                yield f"{arch.name} is another processor's name"
            for other in registry().architectures():
                if (other.family == arch.family) != (other.number == arch.number):
                    yield f"the families {arch.family} ({arch.number}) and {other.family} ({other.number}) clash"

    def check_encodings(self, arch: Architecture) -> Iterator[str]:
        """Each opcode has examples, which decode to it, and whose text assembles to the same bytes."""
        for wave_size in arch.wave_sizes:
            decoder = Decoder(arch, wave_size)
            for opcode in self._sampled(self._own_opcodes(decoder)):
                if not decoder.examples(opcode) and wave_size == arch.wave_sizes[0]:
                    yield f"{opcode} has no example"
                for data in decoder.examples(opcode):
                    yield from _guarded(f"{opcode} ({data.hex()})", _check_example, decoder, opcode, data)
        generator = random.Random(0)
        for data in (generator.randbytes(16) for _ in range(_RANDOM_WORDS)):
            yield from _guarded(f"random bytes {data.hex()}", _check_random_bytes, Decoder(arch), data)

    def check_semantics(self, arch: Architecture) -> Iterator[str]:
        """Each opcode is defined or excluded, and each definition makes a valid trace, which runs or faults."""
        decoder = Decoder(arch)
        tables = list(self._answer("roc_semantics", arch) or ())
        try:
            covered = coverage(arch)
        except Unsupported:  # The processor only decodes.
            return
        own = self._own_opcodes(decoder)
        yield from (f"{opcode} is neither defined nor excluded" for opcode in sorted(own & covered.missing))
        defined = {opcode for table in tables for opcode in table.actions}
        if arch not in self._provided:
            yield from (f"it defines {opcode}, which doesn't decode" for opcode in sorted(defined - decoder.opcodes))
        for opcode in self._sampled((own | defined) & covered.executed):
            for data in decoder.examples(opcode):
                yield from _guarded(f"running {opcode}", _check_execution, arch, data)

    def check_matrix_shapes(self, arch: Architecture) -> Iterator[str]:
        known = {opcode for wave_size in arch.wave_sizes for opcode in Decoder(arch, wave_size).opcodes}
        for shape in self._answer("roc_matrix_shapes", arch) or ():
            if shape.opcode not in known:
                yield f"it has a matrix shape for {shape.opcode}, which doesn't decode"

    def check_selection(self, archs: Sequence[Architecture]) -> Iterator[str]:
        """The compiler ignores a pattern whose opcode is misspelt, so an extension's must all be usable somewhere."""
        usable: dict[Any, bool] = {}
        for arch in archs:
            with contextlib.suppress(Unsupported):
                _ = target(arch).selection  # This sets the plugin aside if its answer is malformed.
            selection = self._answer("roc_selection", arch)
            for pattern in (
                (*selection.patterns, *selection.scalar_patterns, *selection.conditions) if selection else ()
            ):
                opcodes = {line.split()[0] for line in pattern.template.strip().splitlines()}
                usable[pattern] = usable.get(pattern) or arch in self._provided or opcodes <= Decoder(arch).opcodes
        yield from (f"no processor has the opcodes of {each.template!r}" for each, fits in usable.items() if not fits)

    def _answer(self, hook: str, arch: Architecture) -> Any:
        function = getattr(self._module, hook, None)
        return function and function(arch)

    def _own_opcodes(self, decoder: Decoder) -> frozenset[str]:
        """Return the opcodes that it brings: all of its own processor's, or those that it adds to another's."""
        if decoder.arch in self._provided:
            return decoder.opcodes
        extension = self._answer("roc_encodings", decoder.arch)
        if extension is None:
            return frozenset()
        own, lanes = target(decoder.arch).encodings[0], decoder.wave_size
        return frozenset(extension.codec(lanes, own.codec(lanes, None)).opcodes - own.codec(lanes, None).opcodes)

    def _sampled(self, opcodes: Iterable[str]) -> list[str]:
        ordered = sorted(opcodes)
        return ordered if self._sample is None else random.Random(0).sample(ordered, min(self._sample, len(ordered)))


def _check_example(decoder: Decoder, opcode: str, data: bytes) -> Iterator[str]:
    inst = decoder.decode(b"\xff" * 4 + data + bytes(16), 4)
    text = inst.disassemble()
    if opcode not in (inst.opcode, *(part.opcode for part in inst.parts)) or inst.data != data:
        yield f"it decodes as `{text}`, of {inst.size} bytes"
    if (again := assemble(text, decoder.arch, decoder.wave_size)) != data:
        yield f"`{text}` assembles to {again.hex()}"
    if decoder.listing(data).lines() != [text]:
        yield f"a listing doesn't show it as `{text}`"
    if not all(isinstance(name, str) for name in (*inst.operands, *inst.defs, *inst.uses, *inst.modifiers)):
        yield "its roles, registers and modifiers are not all named by strings"
    with contextlib.suppress(InvalidInstruction):
        if decoder.decode(data[:-1]).size >= len(data):
            yield "it decodes without its last byte"


def _check_random_bytes(decoder: Decoder, data: bytes) -> Iterator[str]:
    with contextlib.suppress(InvalidInstruction):
        inst = decoder.decode(data)
        if not inst.size or not data.startswith(inst.data) or not inst.disassemble():
            yield "they decode to an instruction with other bytes, or with no text"


def _check_execution(arch: Architecture, data: bytes) -> Iterator[str]:
    unit = roc_vm.ComputeUnit(arch)
    inst = unit.decoder.decode(data)
    wave, semantics = unit.dispatch_wave(), semantics_for(arch)
    trace = semantics.machine(inst.wave_size, wave.mode)
    try:
        semantics.trace(trace, inst)
        verify(trace)
        unit.execute(inst, wave)
    except InvalidTrace as error:
        yield f"its trace is invalid: {error}"
    except roc_vm.KernelFault:
        return
    except RocError as error:
        yield str(error)
