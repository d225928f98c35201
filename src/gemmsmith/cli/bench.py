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
    Report,
    Shape,
    cpu_workload,
    gpu_workload,
    installed_peers,
    our_entry,
)
from gemmsmith.cli.devices import DeviceOption
from gemmsmith.cli.progress import compare_with_progress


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
    with_peers: Annotated[bool, typer.Option("--peers/--no-peers", help="Time other libraries too.")] = True,
    max_autotune: Annotated[
        bool, typer.Option("--max-autotune", help="On a GPU, add PyTorch's slowest-compiling mode.")
    ] = False,
    seconds: Annotated[float, typer.Option(help="Timing per contender and shape.")] = Effort.seconds,
    rounds: Annotated[int, typer.Option(help="How many turns that time is split into.")] = Effort.rounds,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, not a table.")] = False,
) -> None:
    """Check gemmsmith's answers, then time it beside each installed peer."""
    effort = Effort(seconds, rounds)
    device = gs.device(device_name)
    scorecard, workload = (GPU_SCORECARD, gpu_workload) if device.is_gpu else (CPU_SCORECARD, cpu_workload)
    chosen = [_row(scorecard, number) for number in rows or ()] + [Shape.parse(text) for text in shapes or ()]
    ours = our_entry(device)
    peers = installed_peers(device, max_autotune=max_autotune) if with_peers else []

    comparisons = compare_with_progress(chosen or scorecard, workload, [ours, *peers], effort)
    report = Report(device, ours, peers, comparisons)
    if as_json:
        print(report.as_json())
    else:
        Console().print(report.as_table())
    if any(comparison.outcomes[ours.name].status != "right" for comparison in comparisons):
        raise typer.Exit(1)


def _row(scorecard: tuple[Shape, ...], number: int) -> Shape:
    if not 1 <= number <= len(scorecard):
        raise ValueError(f"--row is {number}; this device's scorecard has rows 1 to {len(scorecard)}")
    return scorecard[number - 1]
