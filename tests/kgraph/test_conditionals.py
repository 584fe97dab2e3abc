"""Conditionals under EXEC masks, and scalar branches."""

import itertools
from typing import NamedTuple

import numpy as np
import pytest

import roc_kgraph
from roc_kgraph import ConditionalMode, KernelGraph, RegisterType, Role, generate, literal
from roc_kgraph import control as ops
from roc_kgraph.graph.coordinates import VGPR, PassThrough, User, Workitem
from tests.support.kgraph import TARGETS, assert_llvm_agrees, run

EXEC, BRANCH_AND_EXEC = ConditionalMode.EXEC, ConditionalMode.BRANCH_AND_EXEC


class If(NamedTuple):
    """A conditional. Each side is a list of conditionals and of numbers to assign."""

    condition: object
    mode: ConditionalMode
    true: list
    false: list


def even(lane):
    return lane & 1 == 0


def build(program, wave_size, store=True):
    graph = KernelGraph()
    value = graph.coordinates.add(VGPR())

    def add(step):
        if not isinstance(step, If):
            return graph.operation(ops.Assign(RegisterType.VECTOR, literal(step, "u32")), {Role.DEST: value})
        tag = graph.control.add(ops.ConditionalOp(step.condition(roc_kgraph.workitem_index()), step.mode, 'a "name"\n'))
        graph.control.chain(tag, map(add, step.true))
        graph.control.chain(tag, map(add, step.false), ops.Else)
        return tag

    steps = [add(0), add(program)]
    if store:
        graph.add_argument("output", "u32", pointer=True)
        user = graph.coordinates.add(User("output"))
        graph.coordinates.add(PassThrough(), [graph.coordinates.add(Workitem(0, size=wave_size))], [user])
        graph.coordinates.add(PassThrough(), [user], [value])
        steps.append(graph.operation(ops.StoreVGPR(), {User: user, VGPR: value}))
    graph.control.chain(graph.control.add(ops.Kernel()), steps)
    return graph


@pytest.mark.parametrize(("arch", "wave_size"), TARGETS)
def test_text(arch, wave_size):
    for mode, false in itertools.product(ConditionalMode, ([], [2])):
        kernel = generate(build(If(even, mode, [1], false), wave_size, store=False), arch, wave_size)
        text = kernel.assembly
        assert f"s_and_saveexec_b{wave_size}" in text
        assert f"s_andn1_saveexec_b{wave_size}" in text if false else "s_andn1_saveexec" not in text
        assert "s_cbranch_scc0" not in text and "s_cbranch_vcc" not in text
        if mode is BRANCH_AND_EXEC:
            assert all(
                word in text
                for word in ("ELSE_Conditional_EXECZ_", "EXIT_Conditional_EXECZ_", "s_cbranch_execz", "s_branch")
            )
    assert_llvm_agrees(kernel)


def cases(wave_size):
    """Yield programs, and what each gives the lanes 0 to 3 modulo 4."""
    for mode, has_else in itertools.product(ConditionalMode, (False, True)):
        odd = 2 if has_else and mode is EXEC else 0
        yield If(even, mode, [1], [2] * has_else), [1, odd, 1, odd]
    for has_else in (False, True):
        yield If(lambda lane: lane >= wave_size, BRANCH_AND_EXEC, [1], [2] * has_else), [2 * has_else] * 4
    for outer, inner, inner_else in itertools.product(ConditionalMode, ConditionalMode, (False, True)):
        for outer_else in (False, True):
            nested = If(lambda lane: lane & 3 == 0, inner, [4], [8] * inner_else)
            odd = 2 if outer_else and outer is EXEC else 0
            yield (
                If(even, outer, [1, nested], [2] * outer_else),
                [4, odd, 8 if inner_else and inner is EXEC else 1, odd],
            )
        nested = If(lambda lane: lane & 2 == 0, inner, [5], [3] * inner_else)
        in_else = [1, 5, 1, 3 if inner_else and inner is EXEC else 2]
        yield If(even, outer, [1], [2, nested]), in_else if outer is EXEC else [1, 0, 1, 0]


@pytest.mark.parametrize(("arch", "wave_size"), TARGETS)
def test_execution(arch, wave_size):
    for program, expected in cases(wave_size):
        output = np.full(wave_size, 99, np.uint32)
        run(generate(build(program, wave_size), arch, wave_size), engine="numpy", output=output)
        assert output.tolist() == expected * (wave_size // 4), program


@pytest.mark.parametrize("mode", ConditionalMode)
@pytest.mark.parametrize("arch", ["gfx90a", "gfx1200"])
def test_a_uniform_condition_is_a_scalar_branch(arch, mode):
    graph = build(If(lambda _: roc_kgraph.argument("n", "i32") > 3, mode, [1], [2]), None)
    graph.add_argument("n", "i32")
    kernel = generate(graph, arch)
    assert "s_cbranch_scc0" in kernel.assembly and "exec" not in kernel.assembly
    for n in (3, 4):
        output = np.zeros(kernel.graph.workitems, np.uint32)
        run(kernel, engine="numpy", output=output, n=n)
        assert (output == (1 if n > 3 else 2)).all()
