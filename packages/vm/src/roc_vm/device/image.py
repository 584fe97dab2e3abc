"""A code object, loaded into memory."""

from __future__ import annotations

import hashlib

from roc_isa.amdgpu.objects import CodeObject
from roc_isa.lazy import cached_property
from roc_vm.device.memory import Region, allocate

MAX_IMAGE_BYTES = (1 << 32) - 1


class Image:
    """The segments of a code object, relocated. Its variables keep their values from one launch to the next."""

    def __init__(self, code_object: CodeObject) -> None:
        if code_object.image_size > MAX_IMAGE_BYTES:
            raise code_object.error("its segments span more than the limit of 4 GiB")
        self.code_object = code_object
        self.memory = allocate(code_object.image_size)
        self.base: int = self.memory.ctypes.data
        code_object.load_into(self.memory.data, self.base)
        self.regions = [
            Region(
                self.base + segment.address,
                self.base + segment.address + segment.size,
                segment.writable and not segment.executable,
                "the code object's "
                + ("code" if segment.executable else "variables" if segment.writable else "constants"),
            )
            for segment in code_object.segments
        ]

    @cached_property
    def digest(self) -> str:
        """A name for the code. If relocations changed it, that holds only at this address."""
        code = [segment for segment in self.code_object.segments if segment.executable]
        moved = any(self.memory[each.address :][: len(each.data)].data != each.data for each in code)
        return f"{hashlib.sha256(self.code_object.data).hexdigest()} {self.base if moved else ''}"
