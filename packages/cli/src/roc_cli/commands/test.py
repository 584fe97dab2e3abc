"""`roc test`."""

from __future__ import annotations

import contextlib
import time
from collections import Counter
from collections.abc import Generator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from roc_cli.options import Engine, UsageError, refuse_together
from roc_cli.output import printable, progress, write_atomically

if TYPE_CHECKING:
    from roc_testing.suite import Case, Result


def test(
    paths: Annotated[
        list[Path] | None, typer.Argument(metavar="[PATH]...", help="Launch files, or folders of *.launch.toml.")
    ] = None,
    arch: Annotated[
        list[str] | None,
        typer.Option("--arch", "-a", metavar="A[,B...]", help="Only these targets; by default, all that a file has."),
    ] = None,
    jobs: Annotated[
        int | None, typer.Option("--jobs", "-j", metavar="N", min=1, help="How many processes; one a core by default.")
    ] = None,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster instead.")] = None,
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a JUnit XML report.")] = None,
    check: Annotated[bool, typer.Option("--check", help="Also check for races, missing waits and more.")] = False,
    engine: Engine = None,
    timeout: Annotated[float, typer.Option(metavar="SECONDS", help="Fail a kernel that runs for longer.")] = 300,
    verbose: Annotated[bool, typer.Option("--verbose", "-v", help="Print the cases that pass, too.")] = False,
) -> None:
    """Run a suite of launch files on many architectures.

    The exit code is 1 if a case fails or can't be run.

    \b
    Example:
      roc test examples/kernels --arch gfx942,gfx1100 --junit report.xml
    """
    from roc_testing.junit import junit_xml
    from roc_testing.suite import Result, Status

    refuse_together(jobs=jobs, scheduler=scheduler)
    if not timeout > 0:
        raise UsageError("--timeout must be a positive number of seconds")
    if junit is not None:
        junit.parent.mkdir(parents=True, exist_ok=True)
    started = time.monotonic()
    cases = _collect(paths or [Path()], arch)
    for case, result in cases.items():
        if result is not None:
            _print_result(case, result, verbose)
    pending = [case for case, result in cases.items() if result is None]
    options = {"timeout": timeout} | ({"engine": engine} if engine else {}) | ({"check": True} if check else {})
    try:
        with progress("roc test") as update, contextlib.closing(_run(pending, options, jobs, scheduler)) as results:
            for done, (case, result) in enumerate(results, 1):
                cases[case] = result
                _print_result(case, result, verbose)
                if update:
                    update(done, len(pending))
    finally:
        final = {case: result or Result(Status.ERROR, "the run was stopped") for case, result in cases.items()}
        if junit is not None:
            write_atomically(junit, junit_xml(final))
    counts = Counter(result.status for result in final.values())
    totals = (
        f"{counts[each]} {each}{'s' * (each is Status.ERROR and counts[each] > 1)}" for each in Status if counts[each]
    )
    print(f"{', '.join(totals)} in {time.monotonic() - started:.1f} s")
    if counts[Status.FAILED] or counts[Status.ERROR]:
        raise typer.Exit(1)


def _collect(paths: list[Path], arch: list[str] | None) -> dict[Case, Result | None]:
    from roc_testing.launch_file import SUFFIX
    from roc_testing.suite import Status, collect, find_launch_files
    from roc_testing.targets import parse_targets

    files = find_launch_files(paths)
    if not files:
        raise UsageError(f"found no *{SUFFIX} file in {', '.join(map(str, paths))}")
    cases = collect(files, parse_targets(arch) if arch else None)
    if all(result is not None and result.status is Status.SKIPPED for result in cases.values()):
        raise UsageError(f"no launch file is for {', '.join(arch or ['an installed architecture'])}")
    return cases


def _run(
    cases: list[Case], options: dict[str, Any], jobs: int | None, scheduler: str | None
) -> Generator[tuple[Case, Result], None, None]:
    if scheduler is not None:
        from roc_testing.cluster import run_on_cluster

        yield from run_on_cluster(cases, options | {"threads": 1}, scheduler)
    elif cases:
        from roc_testing.local import run_locally
        from roc_vm.kernel import default_threads

        cores = default_threads()
        processes = min(jobs or cores, len(cases))
        yield from run_locally(cases, options | {"threads": max(cores // processes, 1)}, processes)


def _print_result(case: Case, result: Result, verbose: bool) -> None:
    from roc_testing.suite import Status

    if verbose or result.status in (Status.FAILED, Status.ERROR):
        details = [*result.message.splitlines(), *result.output.splitlines()[:20]]
        lines = [f"{result.status.upper():<7} {case}", *(f"    {line}" for line in details)]
        print("\n".join(map(printable, lines)), flush=True)
