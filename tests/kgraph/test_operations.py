"""Graphs built by hand, for the operations and edges that the front end has no need of."""

import numpy as np
import pytest

import roc_kgraph
from roc_kgraph import GraphError, KernelGraph, Parameters, RegisterType, Role, data_flow_tag, generate, literal
from roc_kgraph import control as ops
from roc_kgraph import coordinates as dims
from roc_kgraph.expressions.datatypes import f32
from tests.support.kgraph import ARCHS, assert_llvm_agrees, run

VECTOR, SCALAR = RegisterType.VECTOR, RegisterType.SCALAR


class Sketch(KernelGraph):
    def __init__(self, **pointers):
        super().__init__()
        for name, dtype in pointers.items():
            self.add_argument(name, dtype, pointer=True)
        self.add = self.coordinates.add

    def user(self, name, source):
        tag = self.add(dims.User(name))
        self.add(dims.PassThrough(), [self.add(source)], [tag])
        return tag

    def assign(self, tag, value, register_type=VECTOR):
        return self.operation(ops.Assign(register_type, value), {Role.DEST: tag})

    def finish(self, *tags):
        self.control.chain(self.control.add(ops.Kernel()), tags)
        return self


@pytest.mark.parametrize("arch", ARCHS)
def test_linear_and_scalar_accesses_and_a_do_while_loop(arch):
    graph = Sketch(x="u32", y="u32", factor="u32", twice="u32")
    n = graph.add_argument("n", "u32")
    graph.workgroup_size, graph.grid = (64, 1, 1), ((n + 63) // 64, 1, 1)
    users = [graph.add(dims.User(name)) for name in "xy"]
    for user, stride in zip(users, (2, 1), strict=True):
        graph.add(dims.Split(), [user], [graph.add(dims.SubDimension(size=n, stride=stride))])
    vector, factor, doubled = graph.add(dims.Linear()), graph.add(dims.VGPR()), graph.add(dims.VGPR())
    value, by = data_flow_tag(vector, VECTOR, "u32"), data_flow_tag(factor, SCALAR, "u32")
    loop, nop = graph.operation(ops.DoWhileOp(value < 1000)), graph.operation(ops.NOP())
    graph.control.chain(loop, [graph.assign(vector, value * by + 1)])
    graph.control.chain(nop, [loop])
    graph.finish(
        graph.operation(ops.LoadLinear(), {dims.User: users[0], dims.Linear: vector}),
        graph.operation(ops.LoadSGPR(), {dims.User: graph.user("factor", dims.Computed(1)), dims.VGPR: factor}),
        nop,
        graph.operation(ops.StoreLinear(), {dims.User: users[1], dims.Linear: vector}),
        graph.assign(doubled, by + by, SCALAR),
        graph.operation(ops.StoreSGPR(), {dims.User: graph.user("twice", dims.Workgroup(0)), dims.VGPR: doubled}),
    )
    x, y, twice = np.arange(300, dtype=np.uint32) * 5, np.zeros(151, np.uint32), np.zeros(3, np.uint32)
    kernel = generate(graph, arch)
    run(kernel, engine="numpy", x=x, y=y, factor=np.array([0, 3], np.uint32), twice=twice, n=150)
    expected = x[::2] * 3 + 1
    while (expected < 1000).any():
        expected = np.where(expected < 1000, expected * 3 + 1, expected)
    assert (y.tolist(), twice.tolist()) == ([*expected, 0], [6, 6, 6])
    assert_llvm_agrees(kernel)


@pytest.mark.parametrize("arch", ["gfx908", "gfx942", "gfx1100"])
def test_indices_come_from_every_kind_of_edge(arch):
    """A 4 x 3 x 2 workgroup, unrolled twice, writes its flat index into a transposed 6 x 8 matrix."""
    graph = Sketch(out="u32")
    graph.workgroup_size = (4, 3, 2)
    add, unroll = graph.add, graph.add(dims.Unroll(size=2))
    x, y, z = (add(dims.Workitem(axis, size=size)) for axis, size in enumerate(graph.workgroup_size))
    flat, user, value = add(dims.Linear()), add(dims.User("out")), add(dims.VGPR())
    add(dims.Flatten(), [unroll, z, y, x], [flat])
    row, column = add(dims.SubDimension(size=8, stride=1)), add(dims.SubDimension(size=6, stride=8))
    add(dims.Tile(), [flat], [row, column])
    add(dims.Join(), [row, column], [user])
    own = sum(roc_kgraph.workitem_index(axis) * scale for axis, scale in enumerate((1, 4, 12)))
    passes = []
    for step in range(2):
        body = [
            graph.assign(value, own + 24 * step),
            graph.operation(ops.StoreVGPR(), {dims.User: user, dims.VGPR: value}),
        ]
        passes.append(graph.with_coordinate(unroll, literal(step), body))
    out = np.zeros((6, 8), np.uint32)
    run(generate(graph.finish(*passes), arch), engine="numpy", out=out)
    np.testing.assert_array_equal(out, np.arange(48).reshape(8, 6).T)


@pytest.mark.parametrize("arch", ARCHS)
def test_a_tile_goes_directly_to_lds_or_else_through_registers(arch):
    graph = Sketch(x="f32", y="f32")
    graph.parameters, add = Parameters(tile=(8, 64)), graph.add
    numbers = tuple(
        add(dims.MacroTileNumber(axis, extent)) for axis, extent in ((dims.Axis.ROW, 7), (dims.Axis.COLUMN, 64))
    )
    users = [add(dims.User(name)) for name in "xy"]
    for number in numbers:
        add(dims.PassThrough(), [add(dims.Computed(0))], [number])
    for user in users:
        add(
            dims.Split(),
            [user],
            [add(dims.SubDimension(numbers[0], size=7, stride=64)), add(dims.SubDimension(numbers[1], stride=1))],
        )
    source, tile, lds = add(dims.MacroTile(numbers)), add(dims.MacroTile(numbers)), add(dims.LDS(f32, size=8 * 64))
    graph.finish(
        graph.operation(ops.LoadTileDirect2LDS(), {dims.User: users[0], dims.MacroTile: source, dims.LDS: lds}),
        graph.operation(ops.LoadLDSTile(), {dims.LDS: lds, dims.MacroTile: tile}),
        graph.operation(ops.StoreTiled(), {dims.User: users[1], dims.MacroTile: tile}),
    )
    x, y = np.arange(7 * 64, dtype=np.float32), np.zeros(7 * 64, np.float32)
    kernel = generate(graph, arch)
    run(kernel, engine="numpy", x=x, y=y)
    np.testing.assert_array_equal(y, x)
    assert_llvm_agrees(kernel)
    if arch in ("gfx942", "gfx1030", "gfx1100"):
        assert ("offen lds" in kernel.assembly) == (arch != "gfx1100")


def test_a_cycle_is_named():
    graph = Sketch()
    first, second = graph.operation(ops.NOP()), graph.operation(ops.Barrier())
    graph.finish(first, second).control.add(ops.Sequence(), [second], [first])
    with pytest.raises(GraphError, match=r"control graph has a cycle: .*NOP\(1\).*Barrier\(2\)"):
        generate(graph, "gfx942")
    graph = Sketch().finish()
    ends = [graph.add(dims.Linear()), graph.add(dims.VGPR())]
    graph.add(dims.PassThrough(), ends[:1], ends[1:])
    graph.add(dims.PassThrough(), ends[1:], ends[:1])
    with pytest.raises(GraphError, match=r"coordinate graph has a cycle: Linear\(1\)"):
        generate(graph, "gfx942")


def store(graph, value, user):
    tag = graph.add(dims.VGPR())
    return graph.assign(tag, value), graph.operation(ops.StoreVGPR(), {dims.User: user, dims.VGPR: tag})


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda g: store(g, literal(1), g.user("nope", dims.Workitem())), r"StoreVGPR\(2\).*'nope' is unbound"),
        (
            lambda g: store(g, roc_kgraph.argument("n", "i32"), g.user("out", dims.Workitem())),
            r"Assign\(1\).*'n' is unbound",
        ),
        (lambda g: store(g, literal(1.0), g.user("out", dims.Workitem())), r"StoreVGPR\(2\): type mismatch"),
        (lambda g: store(g, literal(1), g.add(dims.User("out"))), r"StoreVGPR\(2\): no edges lead from User\(1\)"),
        (
            lambda g: store(g, data_flow_tag(g.add(dims.VGPR()), VECTOR, "i32"), g.user("out", dims.Workitem())),
            r"Assign\(1\).*nothing has written",
        ),
        (lambda g: [g.operation(ops.StoreVGPR())], r"StoreVGPR\(1\) is not connected to a User"),
        (lambda g: [g.operation(ops.ConditionalOp(literal(1)))], r"ConditionalOp\(1\): type mismatch"),
        (lambda g: [g.operation(ops.ConditionalOp(True))], r"condition of ConditionalOp must be an expression"),
        (
            lambda g: [g.assign(g.add(dims.VGPR()), roc_kgraph.workitem_index(), SCALAR)],
            r"Assign\(1\).*differs between lanes",
        ),
        (lambda g: [g.operation(ops.NOP()), g.operation(ops.NOP())][1:], r"NOP\(1\) is not inside the Kernel"),
        (lambda g: [g.operation(ops.Multiply())], r"Multiply\(1\)"),
    ],
)
def test_a_malformed_graph_gets_an_error_that_names_the_node(build, message):
    graph = Sketch(out="i32")
    with pytest.raises(GraphError, match=message):
        generate(graph.finish(*build(graph)), "gfx942")
