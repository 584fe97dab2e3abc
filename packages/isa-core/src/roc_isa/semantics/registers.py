"""The registers through which a wave and its runtime speak. A 64-bit one takes two numbers, the low half first."""

import enum


class Slot(enum.IntEnum):
    """Scalar registers past the 128 that an instruction set may use as it likes."""

    SCC = 128
    MODE = 129
    """Code is traced for one value of this register, so reading it gives a constant."""

    SIGNALS = 130
    """How often the wave has arrived at its workgroup's barrier."""

    WAITS = 131
    """How many completions of that barrier it needs to go on."""

    POLLED = 132
    """Not zero if the wave slept or read coherent memory since the scheduler last looked."""

    POLL_SIGNATURE = 133
    """A digest of what it last read that way. While that stays the same, it is spinning."""

    PRIVATE = 134
    """The first of the registers, up to 175, that are the instruction set's own. The first ten start as zero."""

    WAVE_INDEX = 176
    """The wave's place in its workgroup."""

    SCRATCH_BYTES = 177
    """The size of each lane's scratch."""

    SCRATCH = 178
    """64 bits: the global address of the wave's scratch, in which the lanes' dwords are interleaved."""

    LANES = 180
    """64 bits: the mask of the lanes that hold a work-item."""


class GroupSlot(enum.IntEnum):
    """Registers that a workgroup's waves share."""

    X = 0
    Y = 1
    Z = 2
    """The workgroup's place in the grid."""

    WAVES = 3
    KERNARG = 4
    """64 bits, as are the next three."""

    DISPATCH = 6
    QUEUE = 8
    CLUSTER_STATE = 10
    """The global address of 64 bytes that the workgroups of a cluster share, and that start as zero."""

    LDS_BYTES = 12
    CLUSTER_X = 13
    CLUSTER_Y = 14
    CLUSTER_Z = 15
    """The size of a cluster, in workgroups; 1 in a launch that has none."""

    PRIVATE = 16
    """The first of 64 registers that are the instruction set's own, and start as zero."""

    POLLED = 82
    """1 if any wave has set its `Slot.POLLED`."""

    TIME = 84
    """64 bits: the device's clock when the workgroup was last resumed, or 0 in a launch that has no device."""

    LAUNCH_STATE = 80
    """64 bits: the global address of memory that the whole grid shares, and that starts as zero."""


ITEM_ID = -1
"""The vector register that holds each lane's place in its workgroup: x, y and z in ten bits each."""
