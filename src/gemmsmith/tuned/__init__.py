"""The configs that tuning has found, as calls look them up."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from gemmsmith.backend import Device, Identity
from gemmsmith.problem import Product
from gemmsmith.tuned import file
from gemmsmith.tuned.keys import Workpiece, workpiece_of

written: list[Path] = []
"""The files that this process has tuned into, the latest first. They go before the default one."""


def config_for(device: Device, problem: Product) -> object:
    """None unless one was found. It may not fit the problem."""
    workpiece = workpiece_of(problem)
    if workpiece is None:
        return None
    for entry in _entries(device, workpiece):
        with suppress(ValueError, TypeError):
            return config_in(entry, device)
    return None


def config_in(entry: file.Entry, device: Device) -> object:
    """None where the heuristic was best. Raises ValueError or TypeError if this version does not understand it."""
    fields = entry.get("config", ())
    if fields is None:
        return None
    if not isinstance(fields, dict):
        raise TypeError(f"config is {fields!r}")
    return device.read_config(fields)


def _entries(device: Device, workpiece: Workpiece) -> Iterator[file.Entry]:
    try:
        default = [file.default_path()]
    except (OSError, RuntimeError):  # there is no home directory
        default = []
    for path in written + default:
        try:
            status = path.stat()
        except OSError:
            continue
        for identity, entry in _index(path, status.st_ino, status.st_mtime_ns, status.st_size).get(workpiece, ()):
            if identity == device.identity():
                yield entry


@lru_cache(maxsize=8)
def _index(path: Path, *stamp: int) -> dict[Workpiece, list[tuple[Identity, file.Entry]]]:
    """Each state of a file is read once, and so warned of once. Later entries go first."""
    try:
        entries = file.read(path)["entries"]
    except (OSError, ValueError) as error:
        warnings.warn(f"gemmsmith runs untuned: {error}", RuntimeWarning, stacklevel=1)
        return {}
    index: dict[Workpiece, list[tuple[Identity, file.Entry]]] = {}
    for entry in reversed(entries):
        if key := file.key_of(entry):
            index.setdefault(key[1], []).append((key[0], entry))
    return index


def prefer(path: Path) -> None:
    """From now on, in this process."""
    written[:] = [path, *(each for each in written if each != path)]
    _index.cache_clear()  # a file system may reuse an inode within one tick of its clock
