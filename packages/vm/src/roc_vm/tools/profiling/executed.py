"""What a profile counts for one instruction."""

from __future__ import annotations

from typing import NamedTuple

from roc_vm.tools.profiling.code import Site


class Traffic(NamedTuple):
    """Accesses to one kind of memory. An atomic both reads and writes its bytes."""

    bytes_read: int = 0
    bytes_written: int = 0
    transactions: int = 0
    """Cache lines touched, or cycles of LDS."""
    fewest_transactions: int = 0
    """As many as there would be with perfect coalescing, or with no bank conflict."""

    @property
    def bytes(self) -> int:
        return self.bytes_read + self.bytes_written

    @property
    def excess(self) -> int:
        """The transactions that better addresses would save."""
        return self.transactions - self.fewest_transactions

    @property
    def efficiency(self) -> float | None:
        return self.fewest_transactions / self.transactions if self.transactions else None


class Executed(NamedTuple):
    """The counts of one instruction."""

    site: Site
    executions: int
    """How often a wave executed it."""
    lanes: int
    """The sum, over those, of the lanes that EXEC had on."""
    traffic: dict[str, Traffic]
    """By the kinds of memory that it touched."""

    @property
    def address(self) -> int:
        return self.site.address

    @property
    def text(self) -> str:
        return self.site.text

    @property
    def mnemonic(self) -> str:
        return " :: ".join(part.split()[0] for part in self.site.text.split("::"))

    @property
    def category(self) -> str:
        return self.site.category

    @property
    def source(self) -> str | None:
        return self.site.source
