"""Counts how many mutants of compiled releases and acquires a checked launch catches, and lists the others."""

from __future__ import annotations

from tests.support.fences import PROGRAMS, compiled, is_reported, mutants
from tests.support.waves import TEN

TARGETS = [*TEN, "gfx90a -mtgsplit", "gfx942 -mtgsplit", "gfx1100 -mcumode", "gfx1200 -mcumode"]


def main() -> None:
    caught = total = 0
    for target in TARGETS:
        for program in PROGRAMS:
            lines = compiled(program, *target.split())
            if is_reported(lines):
                raise SystemExit(f"{target}, {program}: the correct program is reported")
            for removed, mutant in mutants(lines):
                is_caught = is_reported(mutant)
                caught, total = caught + is_caught, total + 1
                if not is_caught:
                    print(f"{target}, {program}: missed the lack of {removed}")
    print(f"caught {caught} of {total}")


if __name__ == "__main__":
    main()
