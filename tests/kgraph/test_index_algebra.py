"""Simplified index expressions have the values that Python's integers give, and stay within their bounds."""

import operator
import random

import pytest

from roc_kgraph.expressions.datatypes import index
from roc_kgraph.expressions.expression import as_index, number
from roc_kgraph.expressions.simplify import Simplifier

HIGHS = (3, 7, 63, 255, 1000)
CONSTANTS = (1, 2, 3, 4, 8, 16, 24, 32, 64)
OPERATIONS = {
    "floordiv": operator.floordiv,
    "mod": operator.mod,
    "xor": operator.xor,
    "mul": operator.mul,
    "lt": operator.lt,
}


def formula(rng, inputs, depth):
    if not depth:
        return rng.choice(inputs)
    a, b, constant = formula(rng, inputs, depth - 1), formula(rng, inputs, rng.randrange(depth)), rng.choice(CONSTANTS)
    choices = (lambda: a * constant + b, lambda: a + constant, lambda: a // constant, lambda: a % constant)
    return rng.choice((*choices, *choices, lambda: a ^ b, lambda: a % 64 * (b % 32 + constant)))()


def program(seed, inputs):
    rng = random.Random(seed)
    value = formula(rng, inputs, 3)
    return value, value < formula(rng, inputs, 1) * rng.choice(CONSTANTS)


def evaluate(value, inputs):
    args = [evaluate(arg, inputs) for arg in value.args]
    if value.op == "sum":
        return sum(map(operator.mul, args, value.detail[0])) + value.detail[1]
    if not args:
        return number(value) if value.op == "constant" else inputs[value.detail]
    return (
        args[0] if value.op == "bitcast" else {**OPERATIONS, "sub": operator.sub, "add": operator.add}[value.op](*args)
    )


@pytest.mark.parametrize("batch", range(4))
def test_random_formulas(batch):
    for seed in range(250 * batch, 250 * batch + 250):
        values, rng = Simplifier(), random.Random(seed)
        symbols = [values.leaf("input", index, n, n > 2, n % 2, high) for n, high in enumerate(HIGHS)]
        position, inside = (values.of(each) for each in program(seed, list(map(as_index, symbols))))
        for _ in range(8):
            inputs = [rng.choice([0, high, rng.randint(0, high)]) for high in HIGHS]
            expected = program(seed, inputs)
            assert (evaluate(position, inputs), evaluate(inside, inputs)) == expected, seed
            assert expected[0] <= position.high, seed
