"""`gemmsmith bench`."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

import gemmsmith as gs
from gemmsmith.bench import (
    CPU_SCORECARD,
    GPU_SCORECARD,
    Effort,
    HostReport,
    Recipe,
    Report,
    Shape,
    Workload,
    host_report,
    line_up,
    neighbours,
    release_memory,
)
from gemmsmith.cli.devices import DeviceOption
from gemmsmith.cli.progress import compare_with_progress

# A file or a pipe would get 80 columns, in which a GPU's figures fold.
_PIPED_WIDTH = 140


def bench(
    device_name: DeviceOption = "cpu",
    dtype: Annotated[
        str, typer.Option(help="int8 for the requantized product of bytes, or float32, float16 or bfloat16.")
    ] = Recipe.dtype,
    weight_only: Annotated[
        bool, typer.Option("--weight-only", help="Multiply a float A by int8 weights, beside the float16 product.")
    ] = False,
    plain: Annotated[bool, typer.Option("--plain", help="On a GPU, leave out a half type's bias and GELU.")] = False,
    portable: Annotated[
        bool, typer.Option("--portable", help="On OpenCL, run only kernels without inline PTX.")
    ] = False,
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
        list[str] | None,
        typer.Option(
            "--row", "-r", metavar="N[-M]", help="Time this row of the scorecard, from 1, or these rows. Repeatable."
        ),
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
    save: Annotated[
        Path | None, typer.Option(metavar="REPORT.json", help="Write the JSON here too, again after each shape.")
    ] = None,
) -> None:
    """Check gemmsmith's answers, then time it, untuned, beside each installed peer."""
    effort = Effort(seconds, rounds, rest)
    device = gs.device(device_name)
    recipe = Recipe.of_scorecard(dtype, device.is_gpu, weight_only=weight_only, plain=plain)
    if host:
        chooses_shapes = shapes or rows or seed is not None
        if chooses_shapes or recipe.is_float or portable or not with_peers or max_autotune or with_zero_points or save:
            raise ValueError(
                "--host times calls of its own; it takes only --device, --seconds, --rounds, --rest and --json"
            )
        return _conclude(host_report(device, effort), as_json)
    if with_zero_points and recipe.is_float:
        raise ValueError(f"--zero-points is for the 8-bit product, not {recipe}; leave out --dtype")
    if with_zero_points and not device.is_gpu:
        raise ValueError(f"--zero-points is for a GPU; on {device.name}, B has a zero point already")
    chosen = _choose(GPU_SCORECARD if device.is_gpu else CPU_SCORECARD, seed, rows or [], shapes or [])
    lineup = line_up(
        device,
        recipe,
        with_peers=with_peers,
        max_autotune=max_autotune,
        with_zero_points=with_zero_points,
        portable=portable,
    )

    def next_workload(shape: Shape) -> Workload:
        release_memory(device)
        return recipe.workload(shape)

    report = Report(device, recipe, lineup, [], seed, unfinished=chosen)
    _save(report, save)
    try:
        for comparison in compare_with_progress(chosen, next_workload, lineup.entries, effort):
            report = replace(report, comparisons=[*report.comparisons, comparison], unfinished=report.unfinished[1:])
            _save(report, save)
    except BaseException:  # Ctrl-C above all. The finished shapes may have taken minutes.
        if report.comparisons:
            _show(report, as_json)
        raise
    return _conclude(report, as_json)


def _save(report: Report, path: Path | None) -> None:
    if path is None:
        return
    try:
        path.write_text(report.as_json() + "\n")
    except OSError as error:
        raise OSError(f"cannot write {path}: {error.strerror or error}") from error


def _conclude(report: Report | HostReport, as_json: bool) -> None:
    _show(report, as_json)
    if not report.we_are_right:
        raise typer.Exit(1)


def _show(report: Report | HostReport, as_json: bool) -> None:
    if as_json:
        print(report.as_json(), flush=True)
    else:
        console = Console()
        if not console.is_terminal:
            console.width = _PIPED_WIDTH
        console.print(report.as_table())


def _choose(scorecard: tuple[Shape, ...], seed: int | None, rows: list[str], shapes: list[str]) -> list[Shape]:
    if seed is not None:
        if shapes and not rows:
            raise ValueError("--seed varies the scorecard, which --shape replaces; leave one out, or add --row")
        scorecard = neighbours(scorecard, seed)
    return [*(shape for text in rows for shape in _rows(scorecard, text)), *map(Shape.parse, shapes)] or list(scorecard)


def _rows(scorecard: tuple[Shape, ...], text: str) -> tuple[Shape, ...]:
    match = re.fullmatch(r"([0-9]+)(?:-([0-9]+))?", text)
    first, last = (int(match[1]), int(match[2] or match[1])) if match else (0, 0)
    if not 1 <= first <= last <= len(scorecard):
        raise ValueError(f"--row is {text}; this device's scorecard has rows 1 to {len(scorecard)}, given as N or N-M")
    return scorecard[first - 1 : last]
