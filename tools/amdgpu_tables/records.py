"""Reads the output of `llvm-tblgen --dump-json`, and answers questions about processors and predicates."""

from __future__ import annotations

import functools
import sys
from typing import Any

Record = dict[str, Any]

_WANTED = (
    "AMDGPUInst",
    "AMDGPUDimProps",
    "DAGOperand",
    "MIMGBaseOpcode",
    "MnemonicAlias",
    "Predicate",
    "ProcessorModel",
    "SubtargetFeature",
    "VOPProfile",
)
_DROPPED = {"!fields", "!locs", "!anonymous", "Pattern"}


def simplify(dump: dict[str, Any]) -> dict[str, Record]:
    """Keep the records that matter, without their empty fields, and with references as names."""
    names = dict.fromkeys(name for kind in _WANTED for name in dump["!instanceof"][kind])
    return {
        name: {
            key: _plain(value)
            for key, value in dump[name].items()
            if value and key not in _DROPPED and not (isinstance(value, list) and value.count(None) == len(value))
        }
        for name in names
    }


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return [_plain(each) for each in value]
    if isinstance(value, str):
        return sys.intern(value)
    if not isinstance(value, dict):
        return value
    if value["kind"] == "dag":
        return (_plain(value["operator"]), *((_plain(argument), name) for argument, name in value["args"]))
    return sys.intern(value["printable"])


class Records:
    """The simplified records, by name."""

    def __init__(self, records: dict[str, Record]) -> None:
        self.records = records

    def __getitem__(self, name: str) -> Record:
        return self.records[name]

    @functools.cache  # noqa: B019 (there is one instance, and it lives as long as the program)
    def of_class(self, name: str) -> list[Record]:
        """Return the records that derive from a class."""
        return [record for record in self.records.values() if name in record.get("!superclasses", ())]

    def features(self, processor: str) -> frozenset[str]:
        """Return the names of a processor's features, and of all that they imply."""
        model = next(each for each in self.of_class("ProcessorModel") if each["Name"] == processor)
        found, pending = set(), list(model["Features"])
        while pending:
            feature = self[pending.pop()]
            found.add(feature["Name"])
            pending += feature.get("Implies", ())
        return frozenset(found)

    @functools.cache  # noqa: B019
    def holds(self, predicate: str, features: frozenset[str]) -> bool:
        """Tell whether the assembler takes a predicate to be true of a processor."""
        record = self[predicate]
        return not record.get("AssemblerMatcherPredicate") or self._evaluate(record["AssemblerCondDag"], features)

    def _evaluate(self, condition: Any, features: frozenset[str]) -> bool:
        if isinstance(condition, str):
            return self[condition]["Name"] in features
        operator, *arguments = condition
        values = [self._evaluate(argument, features) for argument, _ in arguments]
        return {"all_of": all(values), "any_of": any(values), "not": not any(values)}[operator]
