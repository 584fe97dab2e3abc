"""Translates a store of a tensor expression into operations on tiles."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from roc_kgraph.datatypes import DataType, i32, index
from roc_kgraph.errors import GraphError
from roc_kgraph.expression import (
    Expr,
    RegisterType,
    apply,
    argument,
    ceil_div,
    data_flow_tag,
    literal,
    post_order,
    size_of,
)
from roc_kgraph.frontend.tensors import ONE, TensorExpr
from roc_kgraph.functions import minimum, where
from roc_kgraph.graph import control as ops
from roc_kgraph.graph import coordinates as dims
from roc_kgraph.graph.coordinates import Axis, MacroTile
from roc_kgraph.graph.kernel_graph import KernelGraph
from roc_kgraph.graph.mapper import OPERAND_ROLES, Role
from roc_kgraph.signature import Size, TensorSpec

_FUSED_NODES = 64
"""Up to this size an expression is one Assign, after all of its loads. A larger one would hold too many at once."""
_GRID_ROWS = 1 << 15
"""The grid's second axis holds no more than this; the third counts on from there."""

Axes = tuple[int | None, ...]
"""For each axis of a tensor, the MacroTileNumber that runs along it, or None if its length is 1."""


def strides(spec: TensorSpec) -> list[Expr]:
    """Return a tensor's strides: arguments, or products of its sizes if it is contiguous."""
    if not spec.contiguous:
        return [argument(spec.stride_name(axis), index) for axis in range(len(spec.shape))]
    sizes = [size.expression() for size in spec.shape]
    faster = [sizes[axis + 1 :] if spec.order == "C" else sizes[:axis] for axis in range(len(sizes))]
    return [math.prod(each, start=literal(1, index)) for each in faster]


@dataclass(frozen=True)
class _Frame:
    """The tile that an expression is being evaluated for."""

    numbers: tuple[int | None, int | None]
    use: Role | None = None


@dataclass
class _Level:
    """The kernel's body, or that of a loop over one axis."""

    number: int | None = None
    operations: list[int] = field(default_factory=list)
    known: dict[Any, Expr] = field(default_factory=dict)


@dataclass(eq=False)
class _Use:
    """A tensor expression, along given axes."""

    node: TensorExpr
    axes: Axes
    args: list[_Use] = field(default_factory=list)


class Statement:
    """`output[...] = value`. Transposes and broadcasts are pushed down to the loads, so every tile is one shape."""

    def __init__(self, graph: KernelGraph, output: TensorSpec, value: TensorExpr) -> None:
        self._graph = graph
        self._add = graph.coordinates.add
        self._levels = [_Level()]
        self.reads: list[tuple[TensorSpec, bool]] = []
        """The tensors that it reads, and whether only at the position that it stores."""
        sizes = [size for size in output.shape if size != ONE]
        numbers = [self._number(kind, size) for kind, size in zip(_axis_kinds(output, value), sizes, strict=True)]
        by_kind = {graph.coordinates[number].axis: number for number in numbers}
        remaining = iter(numbers)
        self._axes: Axes = tuple(None if size == ONE else next(remaining) for size in output.shape)
        frame = _Frame((by_kind.get(Axis.ROW), by_kind.get(Axis.COLUMN)))
        # A reduction that all tiles along a direction share is done once, by a workgroup that then loops over them.
        shared = {
            number
            for use in _uses(value, self._axes)
            if use.node.op == "reduce"
            for number in frame.numbers
            if number and number not in use.axes
        }
        looped = [number for number in reversed(frame.numbers) if number in shared][:1]
        self.grid = self._distribute([number for number in numbers if number not in looped])
        self.distribution = [
            (graph.coordinates[number].axis, size)
            for number, size in zip(numbers, sizes, strict=True)
            if number not in looped
        ]
        """What decides the grid. The statements of one kernel must agree on it."""
        with self._loop(looped[0]) if looped else contextlib.nullcontext():
            tile = self._as_tile(self._evaluate(value, self._axes, frame), frame)
            self._emit(ops.StoreTiled(output.dtype), {dims.User: self._user(output, self._axes, tile), MacroTile: tile})
        self.operations = self._levels[0].operations

    def _number(self, kind: Axis, size: Size) -> int:
        return self._add(dims.MacroTileNumber(kind, size.expression()))

    def _distribute(self, numbers: list[int]) -> tuple[Any, Any, Any]:
        """Connect the tile numbers to the workgroup's ids, and return the grid."""
        add = self._add
        batch = [number for number in numbers if self._graph.coordinates[number].axis is Axis.SINGLE]
        tiled = [number for number in reversed(numbers) if number not in batch]
        grid: list[Any] = [size_of(number) for number in tiled]
        if len(tiled) == 2 and not batch:
            add(dims.Flatten(), [add(dims.Workgroup(2)), add(dims.Workgroup(1, size=_GRID_ROWS))], [tiled.pop()])
            grid[1:] = minimum(grid[1], _GRID_ROWS), ceil_div(grid[1], _GRID_ROWS)
        for axis, number in enumerate(tiled):
            add(dims.PassThrough(), [add(dims.Workgroup(axis))], [number])
        if batch:
            add(dims.Tile(), [add(dims.Workgroup(len(tiled)))], batch)
            grid.append(math.prod(map(size_of, batch), start=literal(1, index)))
        x, y, z = (*grid, 1, 1, 1)[:3]
        return x, y, z

    @contextlib.contextmanager
    def _loop(self, number: int) -> Iterator[None]:
        counter = self._add(dims.ForLoop())
        self._add(dims.PassThrough(), [counter], [number])
        self._levels.append(_Level(number))
        yield
        body = self._levels.pop().operations
        if self._graph.coordinates[number].axis is Axis.INNER:
            loop = self._graph.product_loop(counter, size_of(number), body)
        else:
            loop = self._graph.counted_loop(counter, literal(0, index), size_of(number), body)
        self._levels[-1].operations.append(loop)

    @contextlib.contextmanager
    def _hoisted(self, axes: Axes) -> Iterator[None]:
        """Leave, for a while, the loops that some axes don't depend on."""
        depth = 1 + max(depth for depth, level in enumerate(self._levels) if not depth or level.number in axes)
        inner, self._levels = self._levels[depth:], self._levels[:depth]
        yield
        self._levels += inner

    def _emit(self, operation: ops.Operation, connections: dict[Any, int]) -> None:
        self._levels[-1].operations.append(self._graph.operation(operation, connections))

    def _tile(self, frame: _Frame, through_lds: bool = False) -> int:
        return self._add(MacroTile(frame.numbers, frame.use, through_lds=through_lds))

    def _assign(self, tile: int, value: Expr, connections: dict[Any, int] | None = None) -> Expr:
        self._emit(ops.Assign(RegisterType.VECTOR, value), {Role.DEST: tile, **(connections or {})})
        return _read(tile, value.dtype)

    def _as_tile(self, value: Expr, frame: _Frame) -> int:
        known = value.op == "data" and self._graph.coordinates[value.detail].numbers == frame.numbers
        tile: int = (value if known else self._assign(self._tile(frame), value)).detail
        return tile

    def _evaluate(self, root: TensorExpr, axes: Axes, frame: _Frame) -> Expr:
        """Emit what a tensor expression needs, and return its value for one tile."""
        uses = _uses(root, axes)
        results = {use: self._nested(use, frame) for use in uses if use.node.op in ("reduce", "matmul")}
        for use in uses:
            node = use.node
            if node.op == "load":
                results[use] = self._load(use, frame)
            elif node.op == "scalar":
                results[use] = node.detail
            elif use not in results:
                results[use] = Expr(node.op, node.dtype, tuple(results[arg] for arg in use.args))
                if len(uses) > _FUSED_NODES and node.dtype.kind != "bool":
                    results[use] = self._assign(self._tile(frame), results[use])
        return results[uses[-1]]

    def _user(self, spec: TensorSpec, axes: Axes, tile: int) -> int:
        if self._graph.tensors.get(spec.name) is not spec:
            raise GraphError(f"the tensor {spec.name!r} is unbound: it belongs to another Command")
        user = self._add(dims.User(spec.name))
        used = [axis for axis, number in enumerate(axes) if number is not None]
        fastest = used[-1:] if spec.order == "C" else [axis for axis in used if axis >= len(axes) - 2][:1]
        steps = strides(spec)
        parts = [
            self._add(
                dims.SubDimension(axes[axis], axis in fastest, size=spec.shape[axis].expression(), stride=steps[axis])
            )
            for axis in used
        ]
        if parts:
            self._add(dims.Split(), [user], parts)
            self._add(dims.ConstructMacroTile(), parts, [tile])
        return user

    def _load(self, use: _Use, frame: _Frame) -> Expr:
        spec = use.node.detail
        wanted = spec.lds or frame.use in (Role.LHS, Role.RHS)
        tile = self._tile(frame, wanted and all(number and number in use.axes for number in frame.numbers))
        self._emit(ops.LoadTiled(spec.dtype), {dims.User: self._user(spec, use.axes, tile), MacroTile: tile})
        self.reads.append((spec, use.axes == self._axes and not self._graph.coordinates[tile].through_lds))
        return _read(tile, spec.dtype)

    def _nested(self, use: _Use, frame: _Frame) -> Expr:
        if frame.use is not None:
            raise GraphError("an operand of a product can't hold a product or a reduction: give that its own kernel")
        directions = tuple(number if number in use.axes else None for number in frame.numbers)
        key = use.node, use.axes, directions
        with self._hoisted(use.axes):
            known = self._levels[-1].known
            if key not in known:
                known[key] = (self._reduce if use.node.op == "reduce" else self._product)(
                    use, _Frame((directions[0], directions[1]))
                )
            return known[key]

    def _within(self, number: int, value: Expr, otherwise: Any, frame: _Frame, extent: Expr) -> Expr:
        """Return a value where a tile is within the end of an axis, and another past it."""
        axis = self._add(dims.SubDimension(number))
        inside = Expr("position", index, (), axis, uniform=False) < extent
        return self._assign(self._tile(frame), where(inside, value, otherwise), {dims.SubDimension: axis})

    def _reduce(self, use: _Use, frame: _Frame) -> Expr:
        """Loop over the axis with a partial result in each element, and then combine those along the tile."""
        (op, axis), (source,), dtype = use.node.detail, use.node.args, use.node.dtype
        free = [direction for direction in (1, 0) if frame.numbers[direction] is None]
        number = self._number(Axis(free[0]) if free else Axis.SINGLE, source.sizes[axis])
        if free:
            frame = _Frame((frame.numbers[0], number) if free[0] else (number, frame.numbers[1]))
        neutral, partial = _neutral(op, dtype), self._tile(frame)
        total = self._assign(partial, neutral)
        with self._loop(number):
            value = self._evaluate(source, (*use.axes[:axis], number, *use.axes[axis + 1 :]), frame)
            value = self._within(number, value, neutral, frame, source.sizes[axis].expression()) if free else value
            self._assign(partial, apply(op, total, value))
        if not free:
            return total
        result = self._tile(frame)
        self._emit(ops.Reduce(op, free[0], dtype), {MacroTile: partial, Role.DEST: result})
        return _read(result, dtype)

    def _product(self, use: _Use, frame: _Frame) -> Expr:
        node, (*batch, row, column) = use.node, use.axes
        swapped = (row is not None and row == frame.numbers[1]) or (column is not None and column == frame.numbers[0])
        if {column if swapped else row, row if swapped else column} - {None} != set(frame.numbers) - {None}:
            raise GraphError("the rows and columns of a matrix product must be the last two axes of the result")
        inner, accumulator = self._number(Axis.INNER, node.detail), self._tile(frame)
        result = self._assign(accumulator, literal(0, node.dtype))
        connections: dict[Any, int] = {Role.DEST: accumulator}
        with self._loop(inner):
            for position, operand in enumerate(node.args):
                role = OPERAND_ROLES[position ^ swapped]
                own = _Frame((inner, frame.numbers[1]) if position % 2 ^ swapped else (frame.numbers[0], inner), role)
                axes = (*batch, inner, column) if position % 2 else (*batch, row, inner)
                value = self._evaluate(operand, axes, own)
                # A load gives zeros past the end of K. Anything else must be made to.
                if not (value.op == "data" and node.detail != ONE and _uses(operand, axes)[-1].node.op == "load"):
                    value = self._within(inner, value, 0, own, operand.sizes[-1 - position % 2].expression())
                connections[role] = value.detail
            mode = ops.ScaleMode.SEPARATE if len(node.args) > 2 else ops.ScaleMode.NONE
            self._emit(ops.Multiply(mode, mode), connections)
        return result


def _uses(root: TensorExpr, axes: Axes) -> list[_Use]:
    """Return the elementwise operations under a node, down to its loads, products and reductions."""
    uses: dict[tuple[TensorExpr, Axes], _Use] = {}
    work: list[_Use] = []

    def use(node: TensorExpr, axes: Axes) -> _Use:
        while True:
            axes = tuple(
                None if size == ONE else axis
                for size, axis in zip(node.sizes, axes[len(axes) - len(node.sizes) :], strict=True)
            )
            if node.op != "axes":
                break
            order, node = node.detail, node.args[0]
            axes = tuple(axes[order.index(axis)] if axis in order else None for axis in range(len(node.sizes)))
        if (node, axes) not in uses:
            uses[node, axes] = _Use(node, axes)
            work.append(uses[node, axes])
        return uses[node, axes]

    top = use(root, axes)
    while work:
        each = work.pop()
        if each.node.op not in ("reduce", "matmul"):
            each.args = [use(arg, each.axes) for arg in each.node.args]
    return list(post_order([top]))


def _products(uses: list[_Use]) -> list[Axes]:
    """Return the axes of the matrix products among some uses and inside their reductions, less the reduced ones."""
    found, work, seen = [], list(uses), set()
    while work:
        use = work.pop()
        if use.node.op == "matmul":
            found.append(use.axes)
        elif use.node.op == "reduce" and (use.node, use.axes) not in seen:
            seen.add((use.node, use.axes))
            work += _uses(use.node.args[0], use.axes)
    return found


def _axis_kinds(output: TensorSpec, value: TensorExpr) -> list[Axis]:
    """Say how tiles cover each axis of a result that is longer than 1. A product's batches are never tiled."""
    axes = tuple(None if size == ONE else place for place, size in enumerate(output.shape))
    uses = _uses(value, axes)
    products = _products(uses)
    tiled = [axis for axis in axes if axis is not None and not any(axis in each[:-2] for each in products)][-2:]
    of_rows = any(
        use.node.op == "reduce" and use.axes[-1] is None and any(each is not None for each in use.axes) for use in uses
    ) or any(each[-1] is None for each in products)
    kinds = dict(
        zip(tiled, [Axis.COLUMN] if len(tiled) == 1 and not of_rows else [Axis.ROW, Axis.COLUMN], strict=False)
    )
    return [kinds.get(axis, Axis.SINGLE) for axis in axes if axis is not None]


def _read(tile: int, dtype: DataType) -> Expr:
    return data_flow_tag(tile, RegisterType.VECTOR, dtype)


def _neutral(op: str, dtype: DataType) -> Expr:
    if op == "add":
        return literal(0, dtype)
    low, high = (
        (-math.inf, math.inf)
        if dtype.kind == "float"
        else (-(1 << 31), (1 << 31) - 1)
        if dtype is i32
        else (0, (1 << 32) - 1)
    )
    return literal(low if op == "max" else high, dtype)
