"""Rules that several families of AMD GPUs have, for their plugins to build on."""

from __future__ import annotations

from roc_isa.amdgpu.analysis.access import Access
from roc_isa.amdgpu.analysis.registers import ANYTHING, VECTORS
from roc_isa.amdgpu.analysis.rules import Hazard, Holds, Match, Queue, Window, reads, writes

MESSAGES = "s_sendmsg s_sendmsghalt s_sendmsg_rtn_b32 s_sendmsg_rtn_b64"
EXPORTS = Queue("an export", "expcnt", "EXP", holds=Holds.SOURCES, select=reads(VECTORS))

# How far back LLVM looks for the start of a clause. Its output has longer clauses that it hasn't looked into.
_CLAUSE_REACH = 5


def replay_hazards(tags: str) -> list[Hazard]:
    """Return the hazards of a clause: a run of memory instructions, all of which a page fault makes run again."""
    others = [Match("any", but=tags)]

    def clause(opened_by: Match) -> Window:
        return Window(opened_by, _CLAUSE_REACH, closed_by=others)

    def hazard(name: str, window: Window, victim: Match) -> Hazard:
        return Hazard(f"a clause that XNACK may replay {name}", window, victim, fix="s_nop 0", needs_xnack=True)

    loaded = clause(Match(tags, writes()))
    stored = clause(Match(tags, _sources_of_store))
    stored_before_load = Window(Match(tags, _if_loads), _CLAUSE_REACH, closed_by=others, within=stored, keeps_age=True)
    overwrites = "overwrites one of its sources"
    return [
        hazard(overwrites, clause(Match(tags, _sources_of_load)), Match(tags, writes())),
        hazard(overwrites, stored_before_load, Match(tags, writes())),
        hazard(overwrites, clause(Match(tags, _own_sources_overwritten)), Match(tags)),
        hazard(overwrites, loaded, Match(tags, _reads_or_own_sources)),
        hazard("has a store after a load", loaded, Match(" ".join(f"{tag}+store" for tag in tags.split()))),
    ]


def _sources_of_load(access: Access) -> int:
    return access.writes and access.reads


def _sources_of_store(access: Access) -> int:
    return 0 if access.writes else access.sources


def _if_loads(access: Access) -> int:
    return ANYTHING if access.writes else 0


def _own_sources_overwritten(access: Access) -> int:
    return access.sources & access.writes


def _reads_or_own_sources(access: Access) -> int:
    return ANYTHING if access.sources & access.writes else access.sources
