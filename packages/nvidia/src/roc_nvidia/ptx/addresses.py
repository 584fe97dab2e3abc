"""Finds the 64-bit sums that traces have cut into halves, so that what all lanes share is added and checked once."""

from __future__ import annotations

from typing import NamedTuple

from roc_isa.semantics.ir import Node

Term = tuple[Node, Node | None]
"""The low and the high dword of a number. None is zero."""


class Scaled(NamedTuple):
    """A dword that is widened, and then shifted left. One instruction adds that to an address."""

    value: Node
    is_signed: bool
    places: int


def scaled(low: Node, high: Node | None) -> Scaled | None:
    """Return the number that has these dwords, if it is such a one."""
    if not (high and low.op == "shl" and high.op == "fshr" and low["amount"].op == high["amount"].op == "const"):
        return None
    value, places, upper = low["value"], low["amount"].attr % 32, high["high"]
    if high["low"] is not value or not places or (high["amount"].attr + places) % 32:
        return None
    is_signed = upper.op == "ashr" and upper["value"] is value and upper["amount"].is_const(31)
    return Scaled(value, is_signed, places) if is_signed or upper.is_const(0) else None


def terms(low: Node, high: Node | None, mask: Node) -> list[Term]:
    """Return numbers whose sum has these dwords, in the lanes of a mask."""
    if low.op != "add" or high is None:
        return [(low, high)]
    highs = list(high.args) if high.op == "add" else [high]
    carry = next((each for each in highs if _is_carry(each, low, mask)), None)
    if carry is None:
        return [(low, high)]
    highs.remove(carry)
    if highs and highs[0].op == "add":
        highs = list(highs[0].args)
    first, second = sorted(low.args, key=lambda each: each.varying)
    uppers: list[Node | None] = [*sorted(highs, key=lambda each: each.varying), None, None]
    if len(highs) == 1 and highs[0].varying:
        uppers.insert(0, None)
    return terms(first, uppers[0], mask) + terms(second, uppers[1], mask)


def _is_carry(node: Node, total: Node, mask: Node) -> bool:
    if node.op != "zext" and not (node.op == "select" and node["chosen"].is_const(1) and node["other"].is_const(0)):
        return False
    test = node.args[0]
    if test.op == "and" and test["right"].op == "lane_bit":  # A carry in VCC is zero in inactive lanes.
        if test["right"]["mask"] is not (mask["value"] if mask.op == "zext" else mask):
            return False
        test = test["left"]
    return test.op == "ult" and test["left"] is total and test["right"] in total.args
