"""The `gemmsmith` command."""

from __future__ import annotations

import sys
from collections.abc import Sequence

import typer

import gemmsmith as gs
from gemmsmith.cli.bench import bench
from gemmsmith.cli.chart import chart
from gemmsmith.cli.demo import demo
from gemmsmith.cli.devices import devices
from gemmsmith.cli.run import run
from gemmsmith.cli.tune import tune
from gemmsmith.cli.validate import validate

_app = typer.Typer(help="Exact 8-bit and fused float batched matrix multiplication.", add_completion=False)
for _command in (devices, run, validate, bench, tune, chart, demo):
    _app.command()(_command)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status. Bad input is one line on stderr, never a traceback."""
    arguments = sys.argv[1:] if arguments is None else arguments
    command = typer.main.get_command(_app)
    try:
        return command.main(arguments or ["--help"], "gemmsmith", standalone_mode=False) or 0
    except typer.TyperException as error:
        return _fail(error.format_message(), error.exit_code)
    except (ValueError, TypeError, OverflowError, MemoryError, OSError, gs.DeviceError) as error:
        return _fail(str(error) or type(error).__name__, 1)


def _fail(message: str, status: int) -> int:
    print("gemmsmith:", *message.split(), file=sys.stderr)
    return status
