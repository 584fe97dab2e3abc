"""Triton wants a compiler from each back end. This one declines every target, which leaves them to AMD's."""

from typing import Any, NoReturn

from triton.backends import compiler


def _never_called(*_: Any) -> NoReturn:
    raise AssertionError("roc compiles with Triton's AMD back end")


NoCompiler = type(
    "NoCompiler",
    (compiler.BaseBackend,),
    dict.fromkeys(compiler.BaseBackend.__abstractmethods__, _never_called)
    | {"supports_target": staticmethod(lambda target: False)},
)
