"""Per-lane code: each call adds its operations to the graph at once."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from numbers import Integral
from typing import Any, Literal

from roc_kgraph.errors import GraphError
from roc_kgraph.expressions.datatypes import boolean, data_type, i32, index, u32
from roc_kgraph.expressions.expression import (
    Expr,
    RegisterType,
    as_condition,
    as_index,
    ceil_div,
    data_flow_tag,
    literal,
)
from roc_kgraph.expressions.functions import maximum
from roc_kgraph.frontend.lane_values import LaneValue, Random, SharedArray, Variable, WithBlock
from roc_kgraph.frontend.tensors import Tensor, TensorExpr
from roc_kgraph.frontend.translate import strides
from roc_kgraph.graph import control as ops
from roc_kgraph.graph import coordinates as dims
from roc_kgraph.graph.kernel_graph import KernelGraph
from roc_kgraph.graph.mapper import Key
from roc_kgraph.graph.roles import Role
from roc_kgraph.tags import DimTag, OpTag

_WORKITEM = Expr("workitem", index, (), 0, uniform=False)
_WORKGROUP = Expr("workgroup", index, (), 0)


class LaneCode:
    """The part of a Command that records per-lane code."""

    def __init__(self, name: str, workgroup_size: int) -> None:
        self.workgroup_size = workgroup_size
        self._graph = KernelGraph(name)
        self._blocks = [WithBlock()]
        self._style: Literal["lane", "tensor"] | None = None
        """Which of the two kinds of code the kernel has, once it has any."""
        self._distribution: object = None
        """What has decided the grid, if anything has. All later code must agree with it."""
        self._last_if: OpTag | None = None

    @property
    def workitem(self) -> Any:
        """The lane's position in its workgroup, as i32."""
        return self._position(_WORKITEM)

    @property
    def workgroup(self) -> Any:
        """The workgroup's position in the grid, as i32."""
        return self._position(_WORKGROUP)

    def launch(self, workitems: Any) -> Any:
        """Launch enough whole workgroups for a number of work-items, and return each one's position among them."""
        self._use("lane")
        count = literal(workitems) if isinstance(workitems, Integral) else workitems
        if self._distribution or not isinstance(count, Expr) or not count.uniform:
            raise GraphError("a kernel has one `launch` or `lanes`, of a count that only its arguments decide")
        if not isinstance(self.workgroup_size, int) or self.workgroup_size < 1:
            raise GraphError(f"the workgroup size must be a positive integer, not {self.workgroup_size!r}")
        self._distribution = "lanes"
        self._graph.grid = (ceil_div(as_index(maximum(count, 0)), self.workgroup_size), 1, 1)
        return self._position(_WORKGROUP * self.workgroup_size + _WORKITEM)

    @contextlib.contextmanager
    def lanes(self, count: Any) -> Iterator[Any]:
        """Run a block once for each position from 0 up to a count, each in a lane of its own."""
        position = self.launch(count)
        with self.if_(position < (count.astype(i32) if isinstance(count, Expr) else count)):
            yield position

    def var(self, value: Any, dtype: Any = None) -> Variable:
        """Return a new variable."""
        start = self.expression(value, None if dtype is None else data_type(dtype))
        return Variable(
            self, self._assign(self._graph.coordinates.add(dims.VGPR()), start, RegisterType.VECTOR), self._blocks[-1]
        )

    @contextlib.contextmanager
    def if_(self, condition: Any, mode: ops.ConditionalMode = ops.ConditionalMode.EXEC) -> Iterator[None]:
        """Run a block in the lanes where a condition holds."""
        tag = self._graph.operation(ops.ConditionalOp(as_condition(self.expression(condition)), mode))
        with self._block() as body:
            yield
        self._graph.control.chain(tag, body)
        self._append(tag)
        self._last_if = tag

    @contextlib.contextmanager
    def else_(self) -> Iterator[None]:
        """Run a block in the lanes that skipped the `if_` just before it."""
        tag = self._last_if
        if tag is None or self._blocks[-1].operations[-1:] != [tag]:
            raise GraphError("`else_` must directly follow an `if_`")
        with self._block() as body:
            yield
        self._graph.control.chain(tag, body, ops.Else)
        self._last_if = None

    @contextlib.contextmanager
    def range(self, start: Any, stop: Any = None, step: int = 1) -> Iterator[LaneValue]:
        """Run a block for each i32 of a range, whose ends may differ between lanes."""
        if not isinstance(step, int) or not 0 < abs(step) < 1 << 31:
            raise GraphError(f"the step of a range must be a Python integer other than 0, not {step!r}")
        ends = (0, start) if stop is None else (start, stop)
        first, last = (self.expression(each.get() if isinstance(each, Variable) else each, i32) for each in ends)
        register_type = RegisterType.SCALAR if first.uniform and last.uniform else RegisterType.VECTOR
        counter = self._graph.coordinates.add(dims.ForLoop(i32, register_type))
        with self._block() as body:
            yield LaneValue(self, self._graph.counter(counter), self._blocks[-1])
        self._append(self._graph.counted_loop(counter, first, last, body, step=step))

    @contextlib.contextmanager
    def while_(self, condition: Callable[[], Any]) -> Iterator[None]:
        """Run a block in each lane for as long as a condition holds there: `with k.while_(lambda: x > 1)`."""
        if not callable(condition):
            raise GraphError("`while_` takes a function, to evaluate before each pass: `with k.while_(lambda: x > 1)`")
        going = self.var(condition(), boolean)
        with self._block() as body:
            yield
            going.set(condition())
        tag = self._graph.operation(ops.ForLoopOp(going.expression))
        self._graph.control.chain(tag, body)
        self._append(tag)

    def assert_(self, condition: Any, message: str = "") -> None:
        """End the launch with a fault if a condition is false in any lane that gets here."""
        self._use("lane")
        self._emit(ops.AssertOp(message, as_condition(self.expression(condition))))

    def barrier(self) -> None:
        """Wait until the whole workgroup is here, and can see what it has stored."""
        self._use("lane")
        self._emit(ops.Barrier(fence=True))

    def shared(self, dtype: Any, length: int) -> SharedArray:
        """Return a new array in LDS."""
        if not isinstance(length, int) or length < 1 or data_type(dtype) is boolean:
            raise GraphError(
                f"a shared array needs a positive length and a type other than bool, not {length!r} {dtype}"
            )
        return SharedArray(
            self, self._graph.coordinates.add(dims.LDS(data_type(dtype), size=length)), data_type(dtype), length
        )

    def exchange(self, value: Any, mask: int) -> LaneValue:
        """Return the value that the work-item `workitem ^ mask` has. That one must get here too."""
        source, result = self.compute(self.expression(value)).expression, self._graph.coordinates.add(dims.VGPR())
        self._emit(ops.Exchange(mask), {dims.VGPR: source.detail, Role.DEST: result})
        return LaneValue(self, data_flow_tag(result, RegisterType.VECTOR, source.dtype), self._blocks[-1])

    def random(self, seed: Any) -> Random:
        """Return a random sequence that a u32 seed and the work-item's position decide."""
        source, state = self.compute(self.expression(seed, u32)).expression, self._graph.coordinates.add(dims.VGPR())
        self._emit(ops.SeedPRNG(), {Role.RHS: source.detail, Role.DEST: state})
        return Random(Variable(self, data_flow_tag(state, RegisterType.VECTOR, u32), self._blocks[-1]))

    def expression(self, value: Any, dtype: Any = None) -> Expr:
        """Return a per-lane value, an argument or a number as an expression, of a given type if there is one."""
        if isinstance(value, TensorExpr):
            raise GraphError("per-lane code needs one value, not a whole tensor: index the tensor, as in x[i]")
        if isinstance(value, LaneValue):
            if value.command is not self or not value.block.open:
                raise GraphError(
                    "a value is used outside the `with` block that made it: keep it in a k.var() from before the block"
                )
            value = value.expression
        found = value if isinstance(value, Expr) else literal(value, dtype)
        if dtype not in (None, found.dtype):
            raise GraphError(f"type mismatch: {dtype} is needed, not {found.dtype}; convert with .astype()")
        return found

    def compute(self, expression: Expr) -> LaneValue:
        """Evaluate an expression at this point of the program."""
        register_type = RegisterType.SCALAR if expression.uniform else RegisterType.VECTOR
        return LaneValue(
            self, self._assign(self._graph.coordinates.add(dims.VGPR()), expression, register_type), self._blocks[-1]
        )

    def update(self, variable: Variable, value: Any) -> None:
        """Do `variable.set(value)`."""
        self._assign(self.expression(variable).detail, self.expression(value, variable.dtype), RegisterType.VECTOR)

    def load(self, array: Tensor | SharedArray, position: Sequence[Any]) -> LaneValue:
        """Do `array[position]`."""
        result, connections = self._graph.coordinates.add(dims.VGPR()), self._element(array, position)
        self._emit(
            (ops.LoadVGPR if isinstance(array, Tensor) else ops.LoadLDSTile)(array.dtype),
            {**connections, dims.VGPR: result},
        )
        uniform = all(self.expression(each).uniform for each in position)
        register_type = RegisterType.SCALAR if uniform else RegisterType.VECTOR
        return LaneValue(self, data_flow_tag(result, register_type, array.dtype), self._blocks[-1])

    def store(self, array: Tensor | SharedArray, position: Sequence[Any], value: Any) -> None:
        """Do `array[position] = value`."""
        data = self.expression(value, array.dtype)
        connections = {
            **self._element(array, position),
            dims.VGPR: (data if data.op == "data" else self.compute(data).expression).detail,
        }
        self._emit((ops.StoreVGPR if isinstance(array, Tensor) else ops.StoreLDSTile)(array.dtype), connections)
        if isinstance(array, Tensor):
            array.spec.written = True

    def _position(self, position: Expr) -> LaneValue:
        return LaneValue(self, position.astype(i32), self._blocks[0])

    def _element(self, array: Tensor | SharedArray, position: Sequence[Any]) -> dict[Key, DimTag]:
        self._use("lane")
        if any(isinstance(each, slice) or (isinstance(each, int) and each < 0) for each in position):
            raise GraphError("an index must be one position, counted from the start: not a slice, and not negative")
        add, indices = self._graph.coordinates.add, [as_index(self.expression(each)) for each in position]
        if isinstance(array, SharedArray):
            place = add(dims.LDSPosition(size=array.length))
            add(dims.PassThrough(), [add(dims.Computed(indices[0]))], [place])
            return {dims.LDS: array.tag, dims.LDSPosition: place}
        spec = array.spec
        if len(indices) != len(spec.shape):
            raise GraphError(
                f"{spec.name!r} has the shape {spec.shape}, so it takes {len(spec.shape)} indices, not {len(indices)}"
            )
        axes = [
            add(dims.SubDimension(size=size.expression(), stride=step))
            for size, step in zip(spec.shape, strides(spec), strict=True)
        ]
        for each, axis in zip(indices, axes, strict=True):
            add(dims.PassThrough(), [add(dims.Computed(each))], [axis])
        user = add(dims.User(spec.name))
        add(dims.Split(), [user], axes or [add(dims.Computed(0, stride=0))])
        return {dims.User: user}

    def _assign(self, tag: DimTag, expression: Expr, register_type: RegisterType) -> Expr:
        self._use("lane")
        self._emit(ops.Assign(register_type, expression), {Role.DEST: tag})
        return data_flow_tag(tag, register_type, expression.dtype)

    def _emit(self, operation: ops.Operation, connections: dict[Key, DimTag] | None = None) -> None:
        self._append(self._graph.operation(operation, connections))

    def _append(self, tag: OpTag) -> None:
        self._blocks[-1].operations.append(tag)

    @contextlib.contextmanager
    def _block(self) -> Iterator[list[OpTag]]:
        self._use("lane")
        self._blocks.append(WithBlock())
        try:
            yield self._blocks[-1].operations
        finally:
            self._blocks.pop().open = False

    def _use(self, style: Literal["lane", "tensor"]) -> None:
        if self._style not in (None, style):
            raise GraphError("a kernel has either whole-tensor stores or per-lane code, not both")
        self._style = style
