"""`gemmsmith tune`."""

from __future__ import annotations

import json
import shlex
import sys
from pathlib import Path
from statistics import geometric_mean
from typing import Annotated, Any

import typer
from rich import box
from rich.console import Console
from rich.table import Column, Table

from gemmsmith.cli.devices import DeviceOption
from gemmsmith.cli.progress import progress_bar
from gemmsmith.tuned.file import VARIABLE, default_path
from gemmsmith.tuning import MODES, Tuner, Tuning
from gemmsmith.tuning.shape_list import read_csv

_PIPED_WIDTH = 240  # so that each product is one line


def tune(
    csv: Annotated[Path | None, typer.Argument(metavar="[SHAPES.csv]", help="Rows of M,N,K,batch.")] = None,
    shapes: Annotated[
        list[str] | None,
        typer.Option("--shape", "-s", metavar="SHAPE", help="MxNxK or BATCHxMxNxK, as for bench. Repeatable."),
    ] = None,
    device: DeviceOption = "cpu",
    dtype: Annotated[str, typer.Option(help="int8 for all 8-bit products, or float32, float16 or bfloat16.")] = "int8",
    weight_only: Annotated[bool, typer.Option("--weight-only", help="A float A with 8-bit weights.")] = False,
    layout: Annotated[
        list[str] | None,
        typer.Option(
            help="How A and B are stored: N plain, T transposed, P packed. Repeatable.", show_default="NN, NT and NP"
        ),
    ] = None,
    mode: Annotated[str, typer.Option(help=f"How far to search: {', '.join(MODES)}.")] = "normal",
    seconds: Annotated[float | None, typer.Option(help="The budget for all shapes together.")] = None,
    file: Annotated[Path | None, typer.Option(metavar="TUNING.json", help="Not the user's own tuning file.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with every config tried, not a table.")] = False,
) -> None:
    """Find the fastest way to run some shapes, and have later calls use it."""
    if csv is None and not shapes:
        raise ValueError("there are no shapes to tune; name a CSV file of M,N,K,batch, or give --shape MxNxK")
    tuner = Tuner(
        [*(read_csv(csv) if csv else ()), *(shapes or ())],
        dtype=dtype,
        layout=layout,
        weight_only=weight_only,
        device=device,
        mode=mode,
        seconds=seconds,
        file=file,
    )
    try:
        with progress_bar(len(tuner.shapes)) as show:
            tuner.run(show)
    finally:  # after Ctrl-C above all
        if tuner.results:
            (_print_json if as_json else _print_table)(tuner)
            _print_notes(tuner)
    if tuner.shortfall:
        print(f"gemmsmith: {tuner.shortfall}; allow more --seconds", file=sys.stderr)


def _print_table(tuner: Tuner) -> None:
    figures = (Column(name, justify="right") for name in ("M", "N", "K", "batch", "layout", "untuned µs", "tuned µs"))
    table = Table(*figures, "gain", "tried", Column("config", overflow="fold"), box=box.SIMPLE_HEAD, pad_edge=False)
    for each in tuner.results:
        times = (f"{seconds * 1e6:,.1f}" for seconds in (each.untuned_seconds, each.tuned_seconds))
        config = "the heuristic's" if each.config is None else repr(each.config)
        table.add_row(*map(str, each.shape), each.layout, *times, f"{each.speedup:.2f}x", str(len(each.trials)), config)
    console = Console(markup=False, highlight=False)
    if not console.is_terminal:
        console.width = _PIPED_WIDTH
    gain = geometric_mean(each.speedup for each in tuner.results)
    console.print(f"{tuner.device}: {tuner.device.description}; {tuner.recipe}", table, f"Geometric mean: {gain:.2f}x")


def _print_json(tuner: Tuner) -> None:
    def fields(config: object) -> dict[str, Any] | None:
        return None if config is None else tuner.device.config_fields(config)

    def row(each: Tuning) -> dict[str, Any]:
        trials = [
            {"config": fields(config), "status": outcome.status, "seconds": outcome.seconds, "reason": outcome.reason}
            for config, outcome in each.trials.items()
        ]
        times = {"untuned_seconds": each.untuned_seconds, "tuned_seconds": each.tuned_seconds}
        sizes = dict(zip(("m", "n", "k", "batch"), each.shape, strict=True))
        return {**sizes, "layout": each.layout, **times, "config": fields(each.config), "trials": trials}

    about = tuner.device.identity()._asdict() | {"dtype": tuner.recipe.dtype, "weight_only": tuner.recipe.weight_only}
    print(json.dumps(about | {"results": list(map(row, tuner.results))}, indent=1), flush=True)


def _print_notes(tuner: Tuner) -> None:
    for each in tuner.results:
        for config, outcome in each.trials.items():
            if outcome.status != "right":
                print(f"Skipped {config!r} for {each.shape} {each.layout}: {outcome.reason}", file=sys.stderr)
    print(f"Saved in {tuner.path}", file=sys.stderr)
    if tuner.path.resolve() != default_path().resolve():
        print(f"To use it, set {VARIABLE}={shlex.quote(str(tuner.path))}", file=sys.stderr)
