"""The read/write tracer."""

import pytest

from roc_kgraph import (
    ControlFlowRWTracer,
    GraphError,
    KernelGraph,
    ReadWrite,
    ReadWriteRecord,
    RegisterType,
    Role,
    data_flow_tag,
    literal,
)
from roc_kgraph import control as ops
from roc_kgraph.graph.coordinates import LDS, VGPR, ForLoop, Linear, MacroTile, Unroll, User

READ, WRITE, READWRITE = ReadWrite.READ, ReadWrite.WRITE, ReadWrite.READWRITE


class Sketch(KernelGraph):
    """A kernel with four tiles, whose operations are added one after the other."""

    def __init__(self):
        super().__init__()
        self.tiles = [self.coordinates.add(MacroTile()) for _ in range(4)]
        self.kernel = self.control.add(ops.Kernel())

    def then(self, *tags):
        self.control.chain(self.kernel, tags)
        return ControlFlowRWTracer(self)

    def assign(self, tile, value):
        return self.operation(ops.Assign(RegisterType.VECTOR, value), {Role.DEST: tile})


def read(tile):
    return data_flow_tag(tile, RegisterType.VECTOR, "f32")


def test_nothing_to_record():
    assert Sketch().then().coordinates_read_write() == []
    graph = Sketch()
    fix = graph.operation(ops.SetCoordinate(literal(5)), {Role.DEST: graph.coordinates.add(Unroll())})
    assert graph.then(fix).coordinates_read_write() == []


def test_records_follow_the_data():
    graph = Sketch()
    a, b, c, d = graph.tiles
    first, second = graph.assign(c, read(a) + read(b)), graph.assign(d, read(c) * 2.0)
    tracer = graph.then(first, second)
    assert tracer.op_read_write(first) == [(first, a, READ), (first, b, READ), (first, c, WRITE)]
    assert [tracer.coordinates_read_write(tile) for tile in graph.tiles] == [
        [(first, a, READ)],
        [(first, b, READ)],
        [(first, c, WRITE), (second, c, READ)],
        [(second, d, WRITE)],
    ]
    assert len(tracer.coordinates_read_write()) == 5


def test_one_coordinate_read_and_written_twice():
    graph = Sketch()
    tile = graph.tiles[0]
    tracer = graph.then(graph.assign(tile, read(tile) * 2.0), graph.assign(tile, read(tile) * 2.0 + 1.0))
    assert [record.rw for record in tracer.coordinates_read_write(tile)] == [READ, WRITE, READ, WRITE]


SCALED = ops.Multiply(ops.ScaleMode.SEPARATE, ops.ScaleMode.SEPARATE)


@pytest.mark.parametrize(
    ("operation", "effects"),
    [
        (ops.LoadTiled(), {MacroTile: WRITE, User: READ}),
        (ops.StoreTiled(), {MacroTile: READ, User: WRITE}),
        (ops.LoadLDSTile(), {MacroTile: WRITE, LDS: READ}),
        (ops.StoreLDSTile(), {MacroTile: READ, LDS: WRITE}),
        (ops.LoadTileDirect2LDS(), {MacroTile: READ, LDS: WRITE}),
        (ops.LoadVGPR(), {VGPR: WRITE}),
        (ops.StoreVGPR(), {VGPR: READ}),
        (ops.LoadSGPR(), {VGPR: WRITE}),
        (ops.StoreSGPR(), {VGPR: READ}),
        (ops.LoadLinear(), {Linear: WRITE}),
        (ops.StoreLinear(), {Linear: READ}),
        (ops.Exchange(), {MacroTile: READ, Role.DEST: READWRITE}),
        (ops.Barrier(), {MacroTile: READ}),
        (ops.SeedPRNG(), {Role.DEST: WRITE, Role.RHS: READ}),
        (ops.Multiply(), {Role.LHS: READ, Role.RHS: READ, Role.DEST: READWRITE}),
        (SCALED, {Role.LHS: READ, Role.RHS: READ, Role.LHS_SCALE: READ, Role.RHS_SCALE: READ, Role.DEST: READWRITE}),
    ],
)
def test_effects_of_an_operation(operation, effects):
    graph = Sketch()
    connections = {key: graph.coordinates.add(MacroTile() if isinstance(key, Role) else key()) for key in effects}
    tag = graph.operation(operation, connections)
    tracer = graph.then(tag)
    for key, coordinate in connections.items():
        assert tracer.coordinates_read_write(coordinate) == [(tag, coordinate, effects[key])]


def test_a_conditional_reads_its_condition_and_has_both_sides_traced():
    graph = Sketch()
    a, b, c, d = graph.tiles
    choice, true, false = (
        graph.operation(ops.ConditionalOp(read(a) > 0.0)),
        graph.assign(d, read(b)),
        graph.assign(d, read(c)),
    )
    graph.control.add(ops.Body(), [choice], [true])
    graph.control.add(ops.Else(), [choice], [false])
    tracer = graph.then(choice)
    assert tracer.coordinates_read_write() == [
        (choice, a, READ),
        (true, b, READ),
        (true, d, WRITE),
        (false, c, READ),
        (false, d, WRITE),
    ]
    tracer.build_dependencies()
    assert tracer.get_coordinate_dependencies(d) == {b, c}


def test_a_for_loop_reads_its_counter():
    graph = Sketch()
    counter = graph.coordinates.add(ForLoop())
    loop = graph.operation(ops.ForLoopOp(data_flow_tag(counter, RegisterType.SCALAR, "i32") < 10, "ten"))
    graph.control.chain(
        loop, [graph.operation(ops.SetCoordinate(literal(5)), {Role.DEST: graph.coordinates.add(Unroll())})]
    )
    assert graph.then(loop).coordinates_read_write() == [(loop, counter, READ)]


def test_a_do_while_loop_reads_its_condition_after_its_body():
    graph = Sketch()
    a, b, *_ = graph.tiles
    loop, inside = graph.operation(ops.DoWhileOp(read(a) > 0.0)), graph.assign(b, read(b))
    graph.control.chain(loop, [inside])
    assert graph.then(loop).coordinates_read_write() == [(inside, b, READ), (inside, b, WRITE), (loop, a, READ)]


def test_an_assertion_reads_its_condition():
    graph = Sketch()
    check = graph.operation(ops.AssertOp("positive", read(graph.tiles[0]) > 0.0))
    assert graph.then(check).coordinates_read_write() == [(check, graph.tiles[0], READ)]


@pytest.mark.parametrize("wrapper", [ops.Block(), ops.NOP()])
def test_a_wrapper_has_its_body_traced(wrapper):
    graph = Sketch()
    tile = graph.tiles[0]
    outer, inside = graph.operation(wrapper), graph.assign(tile, read(tile))
    graph.control.chain(outer, [inside])
    assert graph.then(outer).coordinates_read_write() == [(inside, tile, READ), (inside, tile, WRITE)]


def test_dependencies_are_transitive_and_can_be_built_again():
    graph = Sketch()
    a, b, c, d = graph.tiles
    unused = graph.coordinates.add(MacroTile())
    tracer = graph.then(graph.assign(c, read(a) + read(b)), graph.assign(d, read(c) * 2.0))
    with pytest.raises(GraphError, match="build_dependencies"):
        tracer.get_coordinate_dependencies(c)
    for _ in range(2):
        tracer.build_dependencies()
        found = [tracer.get_coordinate_dependencies(tile) for tile in (a, b, c, d, unused)]
        assert found == [set(), set(), {a, b}, {a, b, c}, set()]


def test_other_connections_are_tracked_on_request():
    graph = Sketch()
    tag, unroll = graph.assign(graph.tiles[1], read(graph.tiles[0])), graph.coordinates.add(Unroll())
    graph.mapper.connect(tag, unroll, Unroll)
    plain = graph.then(tag).coordinates_read_write()
    assert ControlFlowRWTracer(graph, track_connections=True).coordinates_read_write() == [*plain, (tag, unroll, READ)]


def test_text():
    assert list(map(str, ReadWrite)) == ["READ", "WRITE", "READWRITE"]
    assert {"42", "7", "READ"} <= set(str(ReadWriteRecord(42, 7, READ)).split())
