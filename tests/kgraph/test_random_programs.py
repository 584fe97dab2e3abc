"""Seeded random programs, each built for the compiler and evaluated with NumPy by the same code."""

import operator
import random

import numpy as np
import pytest

import roc_kgraph as kg
from tests.support.kgraph import TARGETS, run

LANES = 150
BINARY = (operator.add, operator.sub, operator.mul, operator.xor, operator.and_, operator.floordiv, operator.mod)
COMPARISONS = (operator.lt, operator.ge, operator.eq, operator.ne)
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


class NumPyLanes:
    """Runs per-lane code on whole arrays, under a mask."""

    where = staticmethod(np.where)

    def __init__(self):
        self.active = np.ones(LANES, bool)

    def constant(self, number):
        return np.full(LANES, number, np.int32)

    def variable(self, value):
        return [value]

    def get(self, variable):
        return variable[0]

    def set(self, variable, value):
        variable[0] = np.where(self.active, value, variable[0])

    def branch(self, condition, true, false):
        outer = self.active
        for self.active, side in ((outer & condition, true), (outer & ~condition, false)):
            side()
        self.active = outer

    def repeat(self, count, body, style):
        for step in range(4):
            self.branch(count > step, lambda step=step: body(self.constant(step)), lambda: None)


class KernelLanes:
    where, constant = staticmethod(kg.where), staticmethod(kg.literal)

    def __init__(self, k):
        self.k, self.variable = k, k.var

    def get(self, variable):
        return variable.get()

    def set(self, variable, value):
        variable.set(value)

    def branch(self, condition, true, false):
        with self.k.if_(condition):
            true()
        with self.k.else_():
            false()

    def repeat(self, count, body, style):
        if style:
            with self.k.range(count) as step:
                body(step)
        else:
            step = self.k.var(0)
            with self.k.while_(lambda: step < count):
                body(step.get())
                step += 1


def expression(rng, lanes, values, variables, depth=3):
    if not depth or rng.random() < 0.2:
        kind = rng.random()
        if kind < 0.15:
            return lanes.constant(rng.choice([0, 1, -1, 3, 8, 100, -77777]))
        return lanes.get(rng.choice(variables)) if kind < 0.55 else rng.choice(values)
    a, b = (expression(rng, lanes, values, variables, depth - 1) for _ in range(2))
    if rng.random() < 0.2:
        return lanes.where(rng.choice(COMPARISONS)(a, b), expression(rng, lanes, values, variables, depth - 1), b)
    return rng.choice(BINARY)(a, b)


def block(seed, lanes, values, variables, depth):
    """Run the statements that a seed stands for."""
    rng, values, variables = random.Random(seed), list(values), list(variables)
    for _ in range(rng.randint(1, 4)):
        kind, seeds, value = rng.random(), (rng.random(), rng.random()), expression(rng, lanes, values, variables)
        if depth and kind < 0.25:
            condition = rng.choice(COMPARISONS)(value & 3, expression(rng, lanes, values, variables, 1) & 3)
            lanes.branch(
                condition, *(lambda each=each: block(each, lanes, values, variables, depth - 1) for each in seeds)
            )
        elif depth and kind < 0.45:
            lanes.repeat(
                value & 3,
                lambda step, seed=seeds[0]: block(seed, lanes, [*values, step], variables, depth - 1),
                seeds[1] < 0.6,
            )
        elif kind < 0.6:
            values.append(value)
        elif kind < 0.66:
            variables.append(lanes.variable(value))
        else:
            lanes.set(rng.choice(variables), value)


def lane_program(seed, lanes, values):
    variables = [lanes.variable(value) for value in values[:3]]
    for part in range(2):
        block(seed * 2 + part, lanes, values, variables, 3)
    return [lanes.get(variable) for variable in variables]


@pytest.mark.parametrize("seed", range(15))
def test_per_lane_programs(seed):
    k = kg.Command(workgroup_size=(64, 96, 256)[seed % 3])
    x, out = k.tensor("x", "i32", "N"), k.tensor("out", "i32", "3 N")
    with k.lanes(x.shape[0]) as i:
        for row, value in enumerate(
            lane_program(seed, KernelLanes(k), [x[i], i, k.scalar("s", "i32"), k.scalar("t", "i32")])
        ):
            out[row, i] = value
    rng, reference = np.random.default_rng(seed), NumPyLanes()
    data, (s, t), result = (
        rng.integers(-1000, 1000, LANES, dtype=np.int32),
        rng.integers(-9, 9, 2),
        np.zeros((3, LANES), np.int32),
    )
    run(k.compile(*TARGETS[seed % len(TARGETS)]), x=data, out=result, s=s, t=t)
    inputs = [data, np.arange(LANES, dtype=np.int32), reference.constant(s), reference.constant(t)]
    np.testing.assert_array_equal(result, lane_program(seed, reference, inputs))


SHAPES = {"a": "M N", "b": "N M", "row": "N", "column": "M 1", "cube": "M N K"}


def tensor_expression(rng, tensors, library, depth):
    """Return something that broadcasts to M x N. Its values are small integers, which every type holds exactly."""
    kind = rng.random()
    if not depth or kind < 0.15:
        name = rng.choice(list(SHAPES))
        return tensors[name].T if name == "b" else tensors[name].max(axis=2) if name == "cube" else tensors[name]
    a = tensor_expression(rng, tensors, library, depth - 1)
    if kind < 0.4:
        reduce, axis = rng.choice(["max", "min", "sum"]), rng.randrange(2)
        source = (
            library.where(a < tensors["a"], tensors["a"] * 0 + 1, tensors["a"] * 0)
            if reduce == "sum"
            else a + tensors["a"]
        )
        return getattr(source, reduce)(axis=axis, keepdims=True)
    return rng.choice([operator.add, operator.sub, library.maximum])(
        a, tensor_expression(rng, tensors, library, depth - 1)
    )


def strided(rng, array):
    """Return a copy with its axes in any order in memory, and gaps between its elements."""
    order = rng.sample(range(array.ndim), array.ndim)
    steps = [rng.choice([1, 1, 2]) for _ in order]
    whole = np.zeros([array.shape[axis] * step + 1 for axis, step in zip(order, steps, strict=True)], array.dtype)
    view = whole[tuple(slice(1, None, step) for step in steps)].transpose(np.argsort(order))
    view[...] = array
    return view


@pytest.mark.parametrize("seed", range(15))
def test_tensor_programs(seed):
    rng = random.Random(seed)
    dtype, sizes = (
        rng.choice(["float32", "float16", "int32"]),
        {"M": rng.randint(1, 40), "N": rng.randint(1, 100), "K": 3, "1": 1},
    )
    sub_tile = rng.choice([1, 2, 3]), rng.choice([1, 2, 4])
    tile = sub_tile[0] * rng.choice([1, 4, 8]), sub_tile[1] * rng.choice([1, 4, 32])
    k = kg.Command(
        **rng.choice(
            [{}, {"tile": (rng.choice([1, 8, 12]), rng.choice([16, 96]))}, {"tile": tile, "sub_tile": sub_tile}]
        )
    )
    tensors = {
        name: k.tensor(name, dtype, shape, lds=rng.random() < 0.3, order=rng.choice("CCF"))
        for name, shape in SHAPES.items()
    }
    k.tensor("out", dtype, "M N")[...] = tensor_expression(random.Random(seed), tensors, kg, 3)
    numbers = np.random.default_rng(seed)
    arrays = {
        name: numbers.integers(-9, 9, [sizes[axis] for axis in shape.split()]).astype(dtype)
        for name, shape in SHAPES.items()
    }
    out = strided(rng, np.full_like(arrays["a"], 99))
    run(
        k.compile(*TARGETS[seed % len(TARGETS)]),
        out=out,
        **{name: strided(rng, array) for name, array in arrays.items()},
    )
    expected = tensor_expression(random.Random(seed), arrays, np, 3)
    np.testing.assert_array_equal(out, np.broadcast_to(expected, out.shape))
    assert np.count_nonzero(out.base) == np.count_nonzero(out)
