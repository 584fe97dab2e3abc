"""Adding nodes to graphs, and reading and changing what they do."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar, get_type_hints

from roc_hip.api.copies import copy_3d, copy_from_symbol, copy_to_symbol, linear_copy
from roc_hip.api.launches import checked_launch
from roc_hip.runtime.abi import Address, NotNull, Size, put_bytes, put_word, read_words, structure
from roc_hip.runtime.gpus import current_gpu, gpus
from roc_hip.runtime.graph_memory import Allocate, Free, Reservation
from roc_hip.runtime.graphs import ChildGraph, Executable, Graph, Node, frozen, nodes_at
from roc_hip.runtime.kernels import Launch
from roc_hip.runtime.operations import Copy, CopyParameters, Fill, HostCall, Operation, Rows
from roc_hip.runtime.status import HipError, Status, require
from roc_hip.runtime.streams import Event, Record, Wait

T = TypeVar("T", bound=Operation)

_KernelParameters = structure("uint: block[3] word: extra function uint: grid[3] word: pointers uint: lds")
_AllocationParameters = structure("int: kind sharing place device word: unused[11] size address")
_FillParameters = structure("word: target uint: element word: height pitch uint: value word: width")


def _three_forms(make: Callable[..., Operation]) -> tuple[Callable[..., None], ...]:
    """Return the API functions that add a node, change one, and change one in an instance of its graph.

    Each takes its own parameters, and then those of `make`.
    """

    def add(out: NotNull, graph: Graph, dependencies: Address, count: Size, *arguments: Any) -> None:
        before = nodes_at(dependencies, count, graph)
        put_word(out, Node(graph, make(*arguments), before).handle)

    def change(node: Node, *arguments: Any) -> None:
        operation = make(*arguments)
        require(operation.node_type == node.operation.node_type)
        node.operation = operation

    def change_instance(executable: Executable, node: Node, *arguments: Any) -> None:
        operation = make(*arguments)
        require(node in executable.operations and operation.node_type == node.operation.node_type)
        executable.operations[node] = frozen(operation)
        if isinstance(operation, ChildGraph):
            operation.graph.destroy()

    for function in add, change, change_instance:
        del function.__annotations__["arguments"]
        function.__annotations__ |= get_type_hints(make, include_extras=True)
    return add, change, change_instance


def _operation(node: Node, kind: type[T]) -> T:
    if not isinstance(node.operation, kind):
        raise HipError(Status.InvalidValue)
    return node.operation


def _launch(parameters: NotNull) -> Launch:
    given = _KernelParameters.from_address(parameters)
    require(given.function)
    shape = tuple(given.grid), tuple(given.block)
    return checked_launch(current_gpu(), given.function, *shape, given.lds, given.pointers, given.extra)


def _fill(parameters: NotNull) -> Fill:
    given = _FillParameters.from_address(parameters)
    require(given.element in (1, 2, 4) and given.width and given.height)
    extent = given.width * given.element, given.height, 1
    return Fill(Rows(given.target, given.pitch), given.value, given.element, extent)


def _host_call(parameters: NotNull) -> HostCall:
    function, data = read_words(parameters, 2)
    require(function)
    return HostCall(function, (data,))


def _child(child: Graph) -> ChildGraph:
    return ChildGraph(child.clone())


def _event(handle: int) -> Event:
    require(handle)
    return Event.find(handle)


def _record(event: Address) -> Record:
    return Record(_event(event))


def _wait(event: Address) -> Wait:
    return Wait(_event(event))


def _allocate(parameters: NotNull) -> Allocate:
    given = _AllocationParameters.from_address(parameters)
    require(given.size and (given.kind, given.place) == (1, 1) and 0 <= given.device < len(gpus()))
    reservation = Reservation(gpus()[given.device], given.size)
    given.address = reservation.address
    return Allocate(reservation)


def _free(address: NotNull) -> Free:
    return Free.at(address)


def _nothing() -> Operation:
    return Operation()


hipGraphAddKernelNode, hipGraphKernelNodeSetParams, hipGraphExecKernelNodeSetParams = _three_forms(_launch)
hipGraphAddMemsetNode, hipGraphMemsetNodeSetParams, hipGraphExecMemsetNodeSetParams = _three_forms(_fill)
hipGraphAddHostNode, hipGraphHostNodeSetParams, hipGraphExecHostNodeSetParams = _three_forms(_host_call)
hipGraphAddMemcpyNode, hipGraphMemcpyNodeSetParams, hipGraphExecMemcpyNodeSetParams = _three_forms(copy_3d)
hipGraphAddMemcpyNode1D, hipGraphMemcpyNodeSetParams1D, hipGraphExecMemcpyNodeSetParams1D = _three_forms(linear_copy)
hipGraphAddMemcpyNodeToSymbol, hipGraphMemcpyNodeSetParamsToSymbol, hipGraphExecMemcpyNodeSetParamsToSymbol = (
    _three_forms(copy_to_symbol)
)
hipGraphAddMemcpyNodeFromSymbol, hipGraphMemcpyNodeSetParamsFromSymbol, hipGraphExecMemcpyNodeSetParamsFromSymbol = (
    _three_forms(copy_from_symbol)
)
hipGraphAddEventRecordNode, hipGraphEventRecordNodeSetEvent, hipGraphExecEventRecordNodeSetEvent = _three_forms(_record)
hipGraphAddEventWaitNode, hipGraphEventWaitNodeSetEvent, hipGraphExecEventWaitNodeSetEvent = _three_forms(_wait)
hipGraphAddChildGraphNode, _, hipGraphExecChildGraphNodeSetParams = _three_forms(_child)
hipGraphAddMemAllocNode, _, _ = _three_forms(_allocate)
hipGraphAddMemFreeNode, _, _ = _three_forms(_free)
hipGraphAddEmptyNode, _, _ = _three_forms(_nothing)


def hipGraphKernelNodeGetParams(node: Node, out: NotNull) -> None:
    launch = _operation(node, Launch)
    grid = tuple(-(-items // size) for items, size in zip(launch.items, launch.block, strict=True))
    put_bytes(out, bytes(_KernelParameters(launch.block, 0, launch.named, grid, launch.pointers(), launch.lds)))


def hipGraphMemsetNodeGetParams(node: Node, out: NotNull) -> None:
    fill = _operation(node, Fill)
    (address, pitch, _), (width, height, _) = fill.target, fill.extent
    put_bytes(out, bytes(_FillParameters(address, fill.element, height, pitch, fill.value, width // fill.element)))


def hipGraphMemcpyNodeGetParams(node: Node, out: NotNull) -> None:
    copy = _operation(node, Copy)
    target, source = ((side.address, side.pitch, copy.extent[0], side.height) for side in (copy.target, copy.source))
    made = CopyParameters(source=source, target=target, extent=copy.extent, direction=copy.direction)
    put_bytes(out, bytes(copy.parameters or made))


def hipGraphMemFreeNodeGetParams(node: Node, out: NotNull) -> None:
    put_word(out, _operation(node, Free).reservation.address)


def hipGraphHostNodeGetParams(node: Node, out: NotNull) -> None:
    call = _operation(node, HostCall)
    put_word(out, call.function)
    put_word(out + 8, call.arguments[0])


def hipGraphChildGraphNodeGetGraph(node: Node, out: NotNull) -> None:
    put_word(out, _operation(node, ChildGraph).graph.handle)


def hipGraphEventRecordNodeGetEvent(node: Node, out: NotNull) -> None:
    put_word(out, _operation(node, Record).event.handle)


def hipGraphEventWaitNodeGetEvent(node: Node, out: NotNull) -> None:
    put_word(out, _operation(node, Wait).event.handle)
