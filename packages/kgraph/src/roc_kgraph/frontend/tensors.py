"""Whole-tensor expressions. Nothing is computed until one is stored, but each keeps the value it had when made."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, NamedTuple, Protocol

from roc_kgraph.errors import GraphError
from roc_kgraph.expressions.datatypes import DataType, e8m0, f32, i32
from roc_kgraph.expressions.expression import Expr, Operand, literal, updates_in_place
from roc_kgraph.graph.signature import Size, TensorSpec
from roc_kgraph.tiling.matrix import accumulator_type

ONE = Size(None)
Shape = tuple[Size, ...]


class Read(NamedTuple):
    """What a `load` stands for: a tensor's contents at one point of the program."""

    spec: TensorSpec
    stores: int
    """How many stores of the kernel come before it."""
    condition: Expr | None = None
    """If there is one and it is false, memory isn't touched, and the elements are 0."""


class TensorExpr(Operand):
    """An operation on tensors. Besides the elementwise ones there are `load`, `axes`, `reduce` and `matmul`."""

    priority = 2

    def __init__(self, op: str, dtype: DataType, sizes: Shape, args: Sequence[Any] = (), detail: Any = None) -> None:
        self.op, self.dtype, self.sizes, self.args, self.detail = op, dtype, sizes, tuple(args), detail

    @property
    def shape(self) -> tuple[Any, ...]:
        """The length of each axis: a Python integer, or an i32 that is known when the kernel runs."""
        return tuple(size.expression().astype(i32) if size.name else int(size.factor) for size in self.sizes)

    def build(self, op: str, dtype: DataType, operands: Sequence[Operand]) -> TensorExpr:
        tensors = [as_tensor(operand) for operand in operands]
        return TensorExpr(op, dtype, broadcast(*(each.sizes for each in tensors)), tensors)

    def snapshot(self) -> TensorExpr:
        viewed = self.args[0] if self.op == "axes" else None
        return viewed.snapshot()._with_axes(self.detail) if isinstance(viewed, Tensor) else self

    def transpose(self, *axes: Any) -> TensorExpr:
        """Permute the axes, by default into reverse order."""
        given = axes[0] if len(axes) == 1 and isinstance(axes[0], tuple | list) else axes
        order = [self._axis(axis) for axis in given] or list(reversed(range(len(self.sizes))))
        if sorted(order) != list(range(len(self.sizes))):
            raise GraphError(f"{tuple(given)} is no order for the axes of the shape {self.sizes}")
        return self._with_axes(order)

    @property
    def T(self) -> TensorExpr:
        return self.transpose()

    @property
    def mT(self) -> TensorExpr:
        """The tensor with its last two axes swapped."""
        return self.transpose(*range(len(self.sizes) - 2), -1, -2)

    def __getitem__(self, key: Any) -> Any:
        """Add axes of length 1, as in `x[:, None]`."""
        keys = list(key) if isinstance(key, tuple) else [key]
        kept = sum(isinstance(each, slice) for each in keys)
        if not all(map(is_whole, keys)) or kept > len(self.sizes) or sum(each is Ellipsis for each in keys) > 1:
            raise GraphError(f"a tensor expression of shape {self.sizes} takes only `:`, `...` and None as indices")
        at = next((place for place, each in enumerate(keys) if each is Ellipsis), len(keys))
        keys[at : at + 1] = [slice(None)] * (len(self.sizes) - kept)
        axes = iter(range(len(self.sizes)))
        return self._with_axes([None if each is None else next(axes) for each in keys])

    def __iter__(self) -> Any:
        raise GraphError("a tensor can't be iterated in Python: use `with k.range(...)`")

    def sum(self, axis: int | None = None, keepdims: bool = False) -> Any:
        """Add along an axis, or along all. 16-bit floats are added in f32, and rounded once."""
        return self._reduce("add", axis, keepdims)

    def max(self, axis: int | None = None, keepdims: bool = False) -> Any:
        return self._reduce("max", axis, keepdims)

    def min(self, axis: int | None = None, keepdims: bool = False) -> Any:
        return self._reduce("min", axis, keepdims)

    def mean(self, axis: int | None = None, keepdims: bool = False) -> Any:
        if self.dtype.kind != "float":
            raise GraphError(f"`mean` is not defined for {self.dtype}; convert with .astype()")
        sizes = self.sizes if axis is None else [self.sizes[self._axis(axis)]]
        count = math.prod((size.expression().astype(i32).astype(f32) for size in sizes), start=literal(1.0))
        return (self.astype(f32).sum(axis, keepdims) / count).astype(self.dtype)

    def __matmul__(self, other: Any) -> TensorExpr:
        """As in NumPy, a vector is a row on the left and a column on the right, and adds no axis to the result."""
        left, right = (isinstance(each, TensorExpr) and len(each.sizes) == 1 for each in (self, other))
        result = matmul(self[None] if left else self, other[:, None] if right else other)
        rank = len(result.sizes)
        return result._with_axes([*range(rank - 2), *[rank - 2] * (not left), *[rank - 1] * (not right)])

    def _reduce(self, op: str, axis: int | None, keepdims: bool) -> Any:
        if self.dtype.kind not in ("int", "uint", "float"):
            raise GraphError(f"a reduction is not defined for {self.dtype}; convert with .astype()")
        rank, result = len(self.sizes), self.astype(f32) if self.dtype.kind == "float" else self.snapshot()
        axes = range(rank) if axis is None else [self._axis(axis)]
        for each in reversed(axes):
            if result.sizes[each] != ONE:
                sizes = (*result.sizes[:each], ONE, *result.sizes[each + 1 :])
                result = TensorExpr("reduce", result.dtype, sizes, [result], (op, each))
        return result._with_axes([each for each in range(rank) if keepdims or each not in axes]).astype(self.dtype)

    def _axis(self, axis: int) -> int:
        if not isinstance(axis, int) or not -len(self.sizes) <= axis < len(self.sizes):
            raise GraphError(f"the shape {self.sizes} has no axis {axis!r}")
        return axis % len(self.sizes)

    def _with_axes(self, axes: Sequence[int | None]) -> TensorExpr:
        sizes = tuple(ONE if axis is None else self.sizes[axis] for axis in axes)
        if self.op == "axes":
            inner = tuple(None if axis is None else self.detail[axis] for axis in axes)
            return TensorExpr("axes", self.dtype, sizes, self.args, inner)
        return TensorExpr("axes", self.dtype, sizes, [self], tuple(axes))

    def __repr__(self) -> str:
        return f"<{self.dtype} tensor of shape {self.sizes}>"


class TensorOwner(Protocol):
    """The part of a Command that records what is done to its tensors."""

    stores: int

    def assign(self, tensor: Tensor, value: object) -> None: ...
    def load(self, array: Tensor, position: Sequence[object]) -> Operand: ...
    def store(self, array: Tensor, position: Sequence[object], value: object) -> None: ...


@updates_in_place
class Tensor(TensorExpr):
    """A kernel's array argument. `t[...] = x` stores all of it; `t[i, j]` is one element for each lane."""

    def __init__(self, command: TensorOwner, spec: TensorSpec) -> None:
        super().__init__("tensor", spec.dtype, spec.shape)
        self.command = command
        self.spec = spec
        self._latest = self.read_if(None)

    def snapshot(self) -> TensorExpr:
        if self._latest.detail.stores != self.command.stores:
            self._latest = self.read_if(None)
        return self._latest

    def read_if(self, condition: Expr | None) -> TensorExpr:
        """Return the contents, or zeros and no access to memory if a condition on the kernel's scalars is false."""
        return TensorExpr("load", self.dtype, self.sizes, detail=Read(self.spec, self.command.stores, condition))

    def set(self, value: Any) -> None:
        """Do `tensor[...] = value`."""
        self.command.assign(self, value)

    def __getitem__(self, key: Any) -> Any:
        keys = key if isinstance(key, tuple) else (key,)
        return super().__getitem__(key) if any(map(is_whole, keys)) else self.command.load(self, keys)

    def __setitem__(self, key: Any, value: Any) -> None:
        keys = key if isinstance(key, tuple) else (key,)
        if not any(map(is_whole, keys)):
            self.command.store(self, keys, value)
        elif super().__getitem__(key).sizes == self.sizes:
            self.command.assign(self, value)
        else:
            raise GraphError(f"store to all of {self.spec.name!r} as `{self.spec.name}[...] = value`")


def is_whole(key: Any) -> bool:
    """Tell whether an index keeps or adds an axis."""
    return key is None or key is Ellipsis or (isinstance(key, slice) and key.start is key.stop is key.step is None)


def as_tensor(operand: Operand) -> TensorExpr:
    """Return a tensor as it is now, and a value that is one for the whole launch as a tensor of no axes."""
    if isinstance(operand, TensorExpr):
        return operand.snapshot()
    if not isinstance(operand, Expr) or not operand.uniform or operand.leaves("workgroup"):
        raise GraphError("a per-lane value can't be combined with a whole tensor: index the tensor, as in x[i]")
    return TensorExpr("scalar", operand.dtype, (), detail=operand)


def broadcast(*shapes: Shape) -> Shape:
    """Return the shape that some shapes broadcast to, by NumPy's rules."""
    rank = max(map(len, shapes))
    columns = zip(*((ONE,) * (rank - len(shape)) + shape for shape in shapes), strict=True)
    lengths = [set(column) - {ONE} or {ONE} for column in columns]
    if any(len(each) > 1 for each in lengths):
        raise GraphError(f"the shapes {' and '.join(map(str, shapes))} don't broadcast together")
    return tuple(each.pop() for each in lengths)


def matmul(a: Any, b: Any, a_scale: Any = None, b_scale: Any = None) -> TensorExpr:
    """Return `a @ b` in f32, or in i32 for 8-bit integers.

    With scales, each run of 32 values along K is first multiplied by its e8m0 scale. `a_scale` is M by K/32, and
    `b_scale` is K/32 by N.
    """
    operands = [a, b] if a_scale is None and b_scale is None else [a, b, a_scale, b_scale]
    if not all(isinstance(each, TensorExpr) and len(each.sizes) >= 2 for each in operands):
        raise GraphError("a matrix product takes tensors of two or more axes, and both scales or neither")
    if a.dtype.kind not in ("float", "storage"):
        raise GraphError(f"a matrix product is not defined for {a.dtype}: its integers are i8 or u8")
    eight_bit_floats = all(each.dtype.kind == "storage" and accumulator_type(each.dtype) is f32 for each in (a, b))
    if (a.dtype is not b.dtype and not eight_bit_floats) or any(each.dtype is not e8m0 for each in operands[2:]):
        raise GraphError(f"type mismatch in a matrix product: {', '.join(str(each.dtype) for each in operands)}")
    inner = {_positions(each.sizes[-1 - side % 2], each.dtype) for side, each in enumerate(operands)}
    outer = [{each.sizes[side - 2] for each in operands[side::2]} for side in (0, 1)]
    if len(inner) > 1 or len(outer[0]) > 1 or len(outer[1]) > 1:
        raise GraphError(f"the shapes {' and '.join(str(each.sizes) for each in operands)} don't fit a matrix product")
    sizes = (*broadcast(*(each.sizes[:-2] for each in operands)), a.sizes[-2], b.sizes[-1])
    return TensorExpr("matmul", accumulator_type(a.dtype), sizes, list(map(as_tensor, operands)), inner.pop())


def _positions(size: Size, dtype: DataType) -> Size:
    """Return the length of K that an axis of stored elements covers."""
    return Size(size.name, Fraction(size.factor * dtype.values))
