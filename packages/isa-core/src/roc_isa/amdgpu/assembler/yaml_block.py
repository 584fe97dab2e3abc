"""Reads the YAML of an `.amdgpu_metadata` block, typing its scalars as LLVM does."""

from __future__ import annotations

from typing import Any

import yaml

from roc_isa.amdgpu.objects.metadata import ARGUMENT_TYPES, KERNEL_TYPES, join_metadata
from roc_isa.assembly.lexer import number
from roc_isa.assembly.source import Line, Origin, SourcePlace

MAX_NESTING = 32

_TYPES = KERNEL_TYPES | ARGUMENT_TYPES | {"amdhsa.printf": str, "amdhsa.target": str}
_BOOLEANS = {"true": True, "false": False}
_FLAG_KEYS = (".is_const", ".is_restrict", ".is_volatile", ".is_pipe", ".uses_dynamic_stack")
_NO_KEY = object()


class YamlBlock:
    """A parsed block, which remembers where each of its maps starts."""

    def __init__(self, lines: list[Line], origin: Origin) -> None:
        self._lines = [(line, _with_spaces(text)) for line, text in lines if text.strip() not in ("---", "...")]
        self._origin = origin
        self._starts: dict[int, SourcePlace] = {}
        try:
            self.document = self._build("\n".join(text for _, text in self._lines))
        except yaml.MarkedYAMLError as error:
            mark = error.problem_mark
            message = f"invalid YAML: {error.problem}"
            raise self._location(mark.line if mark else 0).error(message, mark.column if mark else 0) from None
        except (yaml.YAMLError, UnicodeError):
            raise self._location(0).error("the metadata holds a character that YAML forbids") from None

    def location_of(self, node: object) -> SourcePlace:
        """Return the line on which a map of the document starts."""
        return self._starts.get(id(node)) or self._location(0)

    def joined(self, later: YamlBlock) -> YamlBlock:
        """Take in the kernels of a further block, such as a macro writes for each of its calls."""
        join_metadata(self.document, later.document)
        self._starts |= later._starts
        return self

    def _location(self, index: int) -> SourcePlace:
        line, text = self._lines[min(index, len(self._lines) - 1)] if self._lines else (1, "")
        return SourcePlace(self._origin, line, text)

    def _build(self, text: str) -> Any:
        """Build from events, since YAML's own rules would take the kernel `no` for false and expand any alias."""
        root: list[Any] = []
        stack: list[tuple[Any, Any]] = []
        parent: Any = root
        key: Any = _NO_KEY
        event: Any
        for event in yaml.parse(text, Loader=getattr(yaml, "CBaseLoader", yaml.BaseLoader)):
            kind = type(event)
            if kind is yaml.ScalarEvent and key is _NO_KEY and type(parent) is dict:
                key = event.value
                if key in parent:
                    raise self._error(event, f"the key {key[:80]!r} is repeated")
            elif kind in (yaml.ScalarEvent, yaml.MappingStartEvent, yaml.SequenceStartEvent):
                if (type(parent) is dict and key is _NO_KEY) or len(stack) > MAX_NESTING:
                    raise self._error(event, f"a key must be plain text, and nesting is limited to {MAX_NESTING}")
                name = key if type(parent) is dict else stack[-1][1] if stack else None
                value = (
                    _scalar(event, name) if kind is yaml.ScalarEvent else {} if kind is yaml.MappingStartEvent else []
                )
                if type(parent) is dict:
                    parent[key] = value
                else:
                    parent.append(value)
                key = _NO_KEY
                if kind is not yaml.ScalarEvent:
                    self._starts[id(value)] = self._location(event.start_mark.line)
                    stack.append((parent, name))
                    parent = value
            elif kind in (yaml.MappingEndEvent, yaml.SequenceEndEvent):
                parent, _ = stack.pop()
            elif kind is yaml.AliasEvent or (kind is yaml.DocumentStartEvent and root):
                raise self._error(event, "the metadata must be one YAML document, without aliases")
        return root[0] if root else {}

    def _error(self, event: Any, message: str) -> Exception:
        return self._location(event.start_mark.line).error(message, event.start_mark.column)


def _with_spaces(text: str) -> str:
    """YAML forbids indenting with tabs, which editors put into assembly files."""
    rest = text.lstrip()
    return text[: len(text) - len(rest)].expandtabs() + rest


def _scalar(event: Any, key: str | None) -> Any:
    text: str = event.value
    wanted = _TYPES.get(key or "")
    if wanted is str or event.tag in ("!str", "tag:yaml.org,2002:str"):
        return text
    if (text.lower() if key in _FLAG_KEYS else text) in _BOOLEANS:
        return _BOOLEANS[text.lower()]
    if wanted is list and not text:
        return []
    value = number(text.removeprefix("-")) if not text.startswith("'") else None
    if value is None or value >= 2 ** (64 - text.startswith("-")):
        return text
    return -value if text.startswith("-") else value
