"""`gemmsmith bench`."""

from __future__ import annotations

from typing import Annotated

import typer
from rich.console import Console

import gemmsmith as gs
from gemmsmith.bench import (
    CPU_SCORECARD,
    GPU_SCORECARD,
    Effort,
    HostReport,
    Report,
    Shape,
    Workload,
    cpu_workload,
    gpu_workload,
    host_report,
    installed_peers,
    neighbours,
    our_entry,
    release_memory,
    zero_points_entry,
)
from gemmsmith.cli.devices import DeviceOption
from gemmsmith.cli.progress import compare_with_progress

# A file or a pipe would get 80 columns, in which a GPU's figures fold.
_PIPED_WIDTH = 140


def bench(
    device_name: DeviceOption = "cpu",
    shapes: Annotated[
        list[str] | None,
        typer.Option(
            "--shape",
            "-s",
            metavar="SHAPE",
            help="Time this, not the scorecard: MxNxK or BATCHxMxNxK, then a layout such as :NT, "
            "then :const for a B prepared in advance. Repeatable.",
        ),
    ] = None,
    rows: Annotated[
        list[int] | None,
        typer.Option("--row", "-r", metavar="N", help="Time this row of the scorecard, from 1. Repeatable."),
    ] = None,
    seed: Annotated[
        int | None, typer.Option(metavar="N", help="Draw a scorecard of nearby sizes and other layouts from this seed.")
    ] = None,
    with_peers: Annotated[bool, typer.Option("--peers/--no-peers", help="Time other libraries too.")] = True,
    max_autotune: Annotated[
        bool, typer.Option("--max-autotune", help="On a GPU, add PyTorch's slowest-compiling mode.")
    ] = False,
    with_zero_points: Annotated[
        bool, typer.Option("--zero-points", help="On a GPU, also time gemmsmith with a zero point on B.")
    ] = False,
    host: Annotated[bool, typer.Option("--host", help="Time the host's cost per call on tiny torch tensors.")] = False,
    seconds: Annotated[float, typer.Option(help="Timing per contender and shape.")] = Effort.seconds,
    rounds: Annotated[int, typer.Option(help="How many turns that time is split into.")] = Effort.rounds,
    rest: Annotated[
        float, typer.Option(help="Seconds of idling before each sample, which keep a GPU below its power limit.")
    ] = Effort.rest,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, not a table.")] = False,
) -> None:
    """Check gemmsmith's answers, then time it beside each installed peer."""
    effort = Effort(seconds, rounds, rest)
    device = gs.device(device_name)
    if host:
        if shapes or rows or seed is not None or not with_peers or max_autotune or with_zero_points:
            raise ValueError(
                "--host times calls of its own; it takes only --device, --seconds, --rounds, --rest and --json"
            )
        return _show(host_report(device, effort), as_json)
    if with_zero_points and not device.is_gpu:
        raise ValueError(f"--zero-points is for a GPU; on {device.name}, B has a zero point already")
    scorecard, workload = (GPU_SCORECARD, gpu_workload) if device.is_gpu else (CPU_SCORECARD, cpu_workload)
    chosen = _choose(scorecard, seed, rows or [], shapes or [])
    ours = our_entry(device)
    zero_points = zero_points_entry(ours) if with_zero_points else None
    peers = installed_peers(device, max_autotune=max_autotune) if with_peers else []

    def next_workload(shape: Shape) -> Workload:
        release_memory(device)
        return workload(shape)

    entries = [entry for entry in (ours, zero_points, *peers) if entry]
    comparisons = compare_with_progress(chosen, next_workload, entries, effort)
    return _show(Report(device, ours, peers, comparisons, zero_points, seed), as_json)


def _show(report: Report | HostReport, as_json: bool) -> None:
    if as_json:
        print(report.as_json())
    else:
        console = Console()
        if not console.is_terminal:
            console.width = _PIPED_WIDTH
        console.print(report.as_table())
    if not report.we_are_right:
        raise typer.Exit(1)


def _choose(scorecard: tuple[Shape, ...], seed: int | None, rows: list[int], shapes: list[str]) -> list[Shape]:
    if seed is not None:
        if shapes and not rows:
            raise ValueError("--seed varies the scorecard, which --shape replaces; leave one out, or add --row")
        scorecard = neighbours(scorecard, seed)
    return [_row(scorecard, number) for number in rows] + [Shape.parse(text) for text in shapes] or list(scorecard)


def _row(scorecard: tuple[Shape, ...], number: int) -> Shape:
    if not 1 <= number <= len(scorecard):
        raise ValueError(f"--row is {number}; this device's scorecard has rows 1 to {len(scorecard)}")
    return scorecard[number - 1]
