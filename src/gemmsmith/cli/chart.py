"""`gemmsmith chart`."""

from __future__ import annotations

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from gemmsmith.bench.saved_report import read_report


def chart(
    report: Annotated[Path, typer.Argument(metavar="REPORT.json", help="What `gemmsmith bench --json` printed.")],
    output: Annotated[Path, typer.Argument(metavar="OUT.svg", help="The image to write: .svg or .png.")],
) -> None:
    """Draw a benchmark's speed-ups as a bar chart."""
    image_format = output.suffix.lower().removeprefix(".")
    if image_format not in ("svg", "png"):
        raise ValueError(f"cannot tell the format of {output}; end its name with .svg or .png")
    saved = read_report(report)
    if not find_spec("matplotlib"):
        raise typer.TyperException("chart needs matplotlib; pip install 'gemmsmith[plot]'")
    from gemmsmith.bench.chart import render

    image = render(saved, image_format)
    try:
        output.write_bytes(image)
    except OSError as error:
        raise OSError(f"cannot write {output}: {error.strerror or error}") from error
