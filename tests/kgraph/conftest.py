"""Verifies every graph that these tests translate, and what each pass makes of it."""

import pytest

from roc_kgraph import Command, GraphError, KernelGraph, verify


def problem(graph):
    try:
        return verify(graph)
    except GraphError as error:
        return str(error)


@pytest.fixture(autouse=True)
def verified_passes(monkeypatch):
    transform, translate = KernelGraph.transform, Command.translate

    def verified_transform(graph, *passes):
        if not passes or problem(graph):  # A graph that is malformed on purpose must get the compiler's own error.
            return transform(graph, *passes)
        for each in passes:
            graph = transform(graph, each)
            assert (found := problem(graph)) is None, f"after {each.name}: {found}"
        return graph

    def verified_translate(command, **parameters):
        graph = translate(command, **parameters)
        assert (found := problem(graph)) is None or "nested more than" in found, found
        return graph

    monkeypatch.setattr(KernelGraph, "transform", verified_transform)
    monkeypatch.setattr(Command, "translate", verified_translate)
