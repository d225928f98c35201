"""`gemmsmith validate`."""

from __future__ import annotations

import time
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

import gemmsmith as gs
from gemmsmith import conformance, files
from gemmsmith.cli.devices import DeviceOption
from gemmsmith.cli.progress import progress_bar
from gemmsmith.cores import core_count

_MOST_JOBS = 16  # by default, since each holds a context on the device
_REDRAW_SECONDS = 0.1


def validate(
    device_name: DeviceOption = "cpu",
    nightly: Annotated[bool, typer.Option("--nightly", help="Add the nightly cases to the precommit ones.")] = False,
    filters: Annotated[
        list[str] | None,
        typer.Option(
            "--filter",
            "-f",
            metavar="PATTERN",
            help="Run only this grid or case, or the cases whose names match this shell pattern. Repeatable.",
        ),
    ] = None,
    sample: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Run only N cases of each grid, drawn at random.")
    ] = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="Draw another sample.")] = None,
    jobs: Annotated[
        int | None,
        typer.Option("--jobs", "-j", metavar="N", min=1, help=f"Worker processes: one a core, up to {_MOST_JOBS}."),
    ] = None,
    timeout: Annotated[
        int, typer.Option(metavar="SECONDS", min=1, max=86_400, help="Fail a case that takes longer than this.")
    ] = conformance.DEFAULT_TIMEOUT,
    names_only: Annotated[bool, typer.Option("--list", help="Print the cases' names, and run nothing.")] = False,
    json_path: Annotated[
        Path | None, typer.Option("--json", metavar="REPORT.json", help="Write the counts and failures here too.")
    ] = None,
) -> None:
    """Check a device's results against the reference, on the Arm Compute Library's test grids."""
    if seed is not None and sample is None:
        raise ValueError("--seed draws the sample, and each case has a seed of its own; add --sample, or leave it out")
    if names_only and json_path:
        raise ValueError("--list runs nothing, so there is no report for --json; leave one out")
    device = gs.device(device_name)
    if json_path:
        files.check_writable(json_path)
    cases = conformance.select(nightly, filters or (), sample, seed or 0)
    if names_only:
        return print(*(case.name for case in cases), sep="\n")

    report, start, drawn = conformance.Report(cases, device, timeout), time.monotonic(), 0.0
    outcomes = conformance.run(cases, device, jobs or min(core_count(), _MOST_JOBS), timeout)
    try:
        with progress_bar(len(cases)) as show, closing(outcomes):
            show(0, "starting")
            for done, outcome in enumerate(outcomes, 1):
                report.add(outcome)
                if time.monotonic() > drawn + _REDRAW_SECONDS:
                    drawn = time.monotonic()
                    show(done, f"{len(report.failures)} failed, at {outcome.case.grid}")
    finally:  # After Ctrl-C too: what has finished may have taken minutes.
        report.seconds = time.monotonic() - start
        _conclude(report, json_path)
    if report.failures:
        raise typer.Exit(1)
    if not report.totals["passed"]:
        raise ValueError(f"none of these cases can run on {device.name}; choose others, or another --device")
    return None


def _conclude(report: conformance.Report, json_path: Path | None) -> None:
    """Neither a full disk nor a closed pipe loses both forms of the report."""
    try:
        for line in report.failure_lines():
            print(line)  # not through Rich, which would fold the commands
        Console().print(report.as_table())
        print(*report.notes(), sep="\n")
    finally:
        if json_path:
            with files.replacing(json_path) as file:
                file.write(f"{report.as_json()}\n".encode())
