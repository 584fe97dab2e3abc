"""Stream-ordered memory. A pool keeps nothing back, so that a use after free is caught at once."""

from __future__ import annotations

from roc_hip.runtime.abi import Handled, Int, NotNull, Size, put_int, put_word, read_int, read_word
from roc_hip.runtime.allocations import allocate, block_at, block_to_free, flags_of, on_release, release
from roc_hip.runtime.gpus import Gpu, Ordinal, gpu_at, gpus
from roc_hip.runtime.graph_memory import Allocate, Free, Reservation, reservations
from roc_hip.runtime.operations import Chore
from roc_hip.runtime.status import require, unsupported
from roc_hip.runtime.streams import Stream

_REUSE_POLICIES = (1, 2, 3)
_RELEASE_THRESHOLD, _RESERVED, _MOST_RESERVED, _USED, _MOST_USED = range(4, 9)
_PINNED = _ON_A_DEVICE = 1


class Pool(Handled):
    def __init__(self, gpu: Gpu) -> None:
        super().__init__()
        self.gpu = gpu
        self.attributes = dict.fromkeys(_REUSE_POLICIES, 1) | dict.fromkeys(range(_RELEASE_THRESHOLD, 9), 0)

    def count(self, size: int) -> None:
        for now, most in (_RESERVED, _MOST_RESERVED), (_USED, _MOST_USED):
            self.attributes[now] += size
            self.attributes[most] = max(self.attributes[most], self.attributes[now])


_defaults: dict[Gpu, Pool] = {}
_chosen: dict[Gpu, Pool] = {}


def _default_pool(gpu: Gpu) -> Pool:
    return _defaults.get(gpu) or _defaults.setdefault(gpu, Pool(gpu))


def _current_pool(gpu: Gpu) -> Pool:
    return _chosen.get(gpu) or _default_pool(gpu)


def hipMallocAsync(out: NotNull, size: Size, stream: Stream) -> None:
    hipMallocFromPoolAsync(out, size, _current_pool(stream.gpu), stream)


def hipMallocFromPoolAsync(out: NotNull, size: Size, pool: Pool, stream: Stream) -> None:
    if stream.capture and size:
        reservation = Reservation(pool.gpu, size)
        stream.enqueue(Allocate(reservation))
        put_word(out, reservation.address)
        return
    address = allocate(pool.gpu, size, "device")
    put_word(out, address)
    if block := block_at(address):
        pool.count(size)
        on_release[block] = lambda: pool.count(-size)


def hipFreeAsync(address: NotNull, stream: Stream) -> None:
    if stream.capture or address in reservations:
        stream.enqueue(Free.at(address))
        return
    block = block_to_free(address)
    stream.enqueue(Chore(lambda: release(block)))
    flags_of.pop(block, None)  # It is no longer the program's, though earlier work may still use it.


def hipDeviceGetDefaultMemPool(out: NotNull, gpu: Ordinal) -> None:
    put_word(out, _default_pool(gpu).handle)


def hipDeviceGetMemPool(out: NotNull, gpu: Ordinal) -> None:
    put_word(out, _current_pool(gpu).handle)


def hipDeviceSetMemPool(gpu: Ordinal, pool: Pool) -> None:
    require(pool.gpu is gpu)
    _chosen[gpu] = pool


def hipMemPoolCreate(out: NotNull, wanted: NotNull) -> None:
    kind, sharing, place, index = (read_int(wanted + 4 * field) for field in range(4))
    require(kind == _PINNED and place == _ON_A_DEVICE and 0 <= index < len(gpus()))
    if sharing:
        raise unsupported("pools that are shared between processes")
    put_word(out, Pool(gpu_at(index)).handle)


def hipMemPoolDestroy(pool: Pool) -> None:
    require(pool is not _default_pool(pool.gpu))
    if _chosen.get(pool.gpu) is pool:
        del _chosen[pool.gpu]
    pool.destroy()


def hipMemPoolTrimTo(pool: Pool, size: Size) -> None:
    """There is never anything to give back."""


def hipMemPoolGetAttribute(pool: Pool, attribute: Int, out: NotNull) -> None:
    require(attribute in pool.attributes)
    (put_int if attribute in _REUSE_POLICIES else put_word)(out, pool.attributes[attribute])


def hipMemPoolSetAttribute(pool: Pool, attribute: Int, source: NotNull) -> None:
    require(attribute in pool.attributes and attribute not in (_RESERVED, _USED))
    value = read_int(source) if attribute in _REUSE_POLICIES else read_word(source)
    require(not value or attribute not in (_MOST_RESERVED, _MOST_USED))
    pool.attributes[attribute] = value
