"""Allocating, registering and freeing memory, and asking about pointers."""

from __future__ import annotations

import struct

from roc_hip.api.devices import FIRST_CONTEXT
from roc_hip.runtime.abi import (
    Address,
    Extent,
    Int,
    NotNull,
    Release,
    Size,
    UInt,
    put_bytes,
    put_int,
    put_word,
    read_int,
    read_words,
)
from roc_hip.runtime.allocations import allocate, block_at, block_to_free, flags_of, is_on_host, release
from roc_hip.runtime.gpus import current_gpu, gpu_at, synchronize_all
from roc_hip.runtime.graph_memory import Free, reservations
from roc_hip.runtime.properties import PITCH_ALIGNMENT
from roc_hip.runtime.status import HipError, Status, require, unsupported
from roc_hip.runtime.streams import Stream, refuse_during_capture
from roc_vm.device.address_space import Block

_COHERENT, _NOT_COHERENT, _HOST_FLAGS = 1 << 30, 1 << 31, 0xF000_0007
_READ_ONLY = 8
_CPU = -1


def _allocate(out: int, size: int, kind: str, flags: int = 0) -> None:
    refuse_during_capture()
    put_word(out, 0)
    put_word(out, allocate(current_gpu(), size, kind, flags))


def hipMalloc(out: NotNull, size: Size) -> None:
    _allocate(out, size, "device")


def hipExtMallocWithFlags(out: NotNull, size: Size, flags: UInt) -> None:
    require(flags <= 4)
    _allocate(out, size, "device", flags)


def hipMallocManaged(out: NotNull, size: Size, flags: UInt) -> None:
    require(size and flags in (1, 2))  # hipMemAttachGlobal or hipMemAttachHost
    _allocate(out, size, "managed", flags)


def hipHostMalloc(out: NotNull, size: Size, flags: UInt) -> None:
    require(not flags & ~_HOST_FLAGS and not (flags & _COHERENT and flags & _NOT_COHERENT))
    _allocate(out, size, "pinned", flags)


hipHostAlloc = hipExtHostAlloc = hipHostMalloc


def hipMallocHost(out: NotNull, size: Size) -> None:
    hipHostMalloc(out, size, 0)


hipMemAllocHost = hipMallocHost


def _pitch(width: int) -> int:
    pitch = width + -width % PITCH_ALIGNMENT
    require(pitch < 2**64)
    return pitch


def hipMallocPitch(out: NotNull, pitch: NotNull, width: Size, height: Size) -> None:
    hipMalloc(out, _pitch(width) * height)
    put_word(pitch, _pitch(width))


def hipMemAllocPitch(out: NotNull, pitch: NotNull, width: Size, height: Size, element: UInt) -> None:
    require(element in (4, 8, 16) or not width * height)
    hipMallocPitch(out, pitch, width, height)


def hipMalloc3D(out: NotNull, extent: Extent) -> None:
    width, height, depth = extent
    hipMallocPitch(out, out + 8, width, height * depth)
    put_bytes(out + 16, struct.pack("2Q", width, height))


def hipFree(address: Address) -> None:
    if address:
        refuse_during_capture()
        synchronize_all()
        if address in reservations:
            Free.at(address).run(current_gpu())
        else:
            release(block_to_free(address))


def hipHostFree(address: Address) -> None:
    require(not address or block_to_free(address).kind != "device")
    hipFree(address)


hipFreeHost = hipHostFree


def hipHostRegister(address: NotNull, size: Size, flags: UInt) -> None:
    require(0 < size <= current_gpu().device.capacity and flags < 16)
    require(not block_at(address) and not block_at(address + size - 1), Status.HostMemoryAlreadyRegistered)
    flags_of[current_gpu().device.register(address, size, writable=not flags & _READ_ONLY)] = flags


def hipHostUnregister(address: NotNull) -> None:
    block = block_at(address)
    if block is None or block not in flags_of or (block.kind, block.address) != ("registered", address):
        raise HipError(Status.HostMemoryNotRegistered)
    synchronize_all()
    release(block)


def _block(address: int, missing: Status = Status.InvalidValue) -> Block:
    block = block_at(address)
    if block is None:
        raise HipError(missing)
    return block


def hipHostGetDevicePointer(out: NotNull, address: NotNull, flags: UInt) -> None:
    require(_block(address) and not flags)
    put_word(out, address)


def hipHostGetFlags(out: NotNull, address: NotNull) -> None:
    require(is_on_host(_block(address)))
    put_int(out, flags_of.get(_block(address), 0))


def hipMemGetInfo(free: Address, total: Address) -> None:
    device = current_gpu().device
    put_word(free, device.capacity - device.allocated)
    put_word(total, device.capacity)


def hipMemGetAddressRange(start: Address, size: Address, address: Address) -> None:
    block = _block(address, Status.NotFound)
    put_word(start, block.address)
    put_word(size, block.size)


def hipMemPtrGetInfo(address: Address, size: NotNull) -> None:
    put_word(size, _block(address).size if address else 0)


def _memory_type(block: Block, release: int) -> int:
    """Return a `hipMemoryType`. HIP 6 made room for unregistered memory, at zero."""
    if release >= 6 and block.kind == "managed":
        return 3
    return (not is_on_host(block)) + (release >= 6)


def hipPointerGetAttributes(out: NotNull, address: Address, release: Release) -> None:
    block = block_at(address)
    if block is None:
        require(release >= 6 and (address or release >= 7))
        put_bytes(out, struct.pack("iiQQiI", 0, -2, 0, 0, 0, 0))
        return
    is_managed = block.kind == "managed"
    on_host = address if is_on_host(block) or is_managed else 0
    fields = _memory_type(block, release), block.device, address, on_host, is_managed, flags_of.get(block, 0)
    put_bytes(out, struct.pack("iiQQiI", *fields))


def hipPointerGetAttribute(out: NotNull, attribute: Int, address: NotNull, release: Release) -> None:
    block = _block(address)
    is_managed = block.kind == "managed"
    words = {1: FIRST_CONTEXT + block.device, 3: address, 11: block.address, 12: block.size}
    ints = {2: _memory_type(block, release), 7: block.number + 1, 9: block.device, 16: flags_of.get(block, 0)}
    flags = {6: True, 8: is_managed, 13: True}
    if attribute == 4:  # HIP_POINTER_ATTRIBUTE_HOST_POINTER
        require(is_on_host(block) or is_managed)
        put_word(out, address)
    elif attribute in words:
        put_word(out, words[attribute])
    elif attribute in ints:
        put_int(out, ints[attribute])
    elif attribute in flags:
        put_bytes(out, bytes([flags[attribute]]))
    else:
        require(1 <= attribute <= 17)
        raise unsupported(f"the pointer attribute {attribute}")


def hipDrvPointerGetAttributes(
    count: UInt, attributes: NotNull, outs: NotNull, address: NotNull, release: Release
) -> None:
    require(count)
    for index, out in enumerate(read_words(outs, count)):
        attribute = read_int(attributes + 4 * index)
        if attribute == 4 and not is_on_host(_block(address)) and _block(address).kind != "managed":
            put_word(out, 0)
        else:
            hipPointerGetAttribute(out, attribute, address, release)


def _check_range(address: int, size: int, device: int) -> None:
    block = _block(address)
    require(0 < size <= block.address + block.size - address)
    if device != _CPU:
        gpu_at(device)


def hipMemPrefetchAsync(address: NotNull, size: Size, device: Int, stream: Stream) -> None:
    """All memory is in one place, so this and advice change nothing."""
    _check_range(address, size, device)


def hipMemAdvise(address: NotNull, size: Size, advice: Int, device: Int) -> None:
    require(advice in (1, 2, 3, 4, 5, 6, 100, 101))
    _check_range(address, size, device if advice in (3, 5, 6) else _CPU)


def hipStreamAttachMemAsync(stream: Stream, address: NotNull, size: Size, flags: UInt) -> None:
    block = _block(address)
    require(block.kind == "managed" and size in (0, block.size))
    require(flags in (1, 2) or (flags == 4 and not stream.is_null))
