"""The commands' progress bar."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from gemmsmith.bench import Comparison, Effort, Entry, Shape, Workload, compare


@contextmanager
def progress_bar(total: int) -> Iterator[Callable[[int, str], None]]:
    """A bar on stderr, if that is a terminal. Gives `show(done, description)`, each call of which redraws it."""
    console = Console(stderr=True)
    progress = Progress(
        BarColumn(),
        MofNCompleteColumn(),
        TextColumn("{task.description}", markup=False),
        console=console,
        transient=True,
        auto_refresh=False,  # Its thread would compete with whatever is being timed.
        redirect_stdout=False,
        disable=not console.is_terminal,
    )
    task = progress.add_task("", total=total)
    with progress:
        yield lambda done, description: progress.update(task, completed=done, description=description, refresh=True)


def compare_with_progress(
    shapes: Sequence[Shape], workload: Callable[[Shape], Workload], entries: Sequence[Entry], effort: Effort
) -> Iterator[Comparison]:
    """Each shape's comparison, as soon as it is done."""

    def compare_one(done: int, shape: Shape) -> Comparison:
        show(done, f"{shape} operands")
        return compare(workload(shape), entries, effort, lambda step: show(done, f"{shape} {step}"))

    with progress_bar(len(shapes)) as show:
        for done, shape in enumerate(shapes):
            yield compare_one(done, shape)
