"""The configs that tuning has found, as calls look them up."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from gemmsmith.backend import Device, Identity
from gemmsmith.problem import Product
from gemmsmith.tuned import file
from gemmsmith.tuned.keys import Workpiece, workpiece_of

_UNKNOWN = object()  # the config of an entry that this version does not understand

written: list[Path] = []
"""The files that this process has tuned into, the latest first. They go before the default one."""


def config_for(device: Device, problem: Product, paths: Iterable[Path] | None = None) -> object:
    """None unless one was found. It may not fit the problem."""
    workpiece = workpiece_of(problem)
    if workpiece is None:
        return None
    for path in _paths() if paths is None else paths:
        try:
            status = path.stat()
        except OSError:
            continue
        for identity, entry in _index(path, status.st_ino, status.st_mtime_ns, status.st_size).get(workpiece, ()):
            if identity == device.identity() and (config := _config_in(entry, device)) is not _UNKNOWN:
                return config
    return None


def store(path: Path, device: Device, workpiece: Workpiece, config: object, notes: file.Entry) -> None:
    """A config of None says that the heuristic was best. What this version does not understand stays in the file."""
    identity, fields = device.identity(), None if config is None else device.config_fields(config)
    entry = identity._asdict() | workpiece._asdict() | {"config": fields} | notes
    with file.editing(path) as entries:
        alike = [each for each in entries if file.key_of(each) == (identity, workpiece)]
        if known := [each for each in alike if _config_in(each, device) is not _UNKNOWN]:
            known[-1].update(entry)
        else:
            entries.append(entry)
    written[:] = [path, *(each for each in written if each != path)]
    _index.cache_clear()  # a file system may reuse an inode within one tick of its clock


def _config_in(entry: file.Entry, device: Device) -> object:
    fields = entry.get("config", _UNKNOWN)
    if isinstance(fields, dict):
        with suppress(ValueError, TypeError):
            return device.read_config(fields)
    return None if fields is None else _UNKNOWN


def _paths() -> list[Path]:
    try:
        return [*written, file.default_path()]
    except (OSError, RuntimeError, ValueError):  # there is no home directory
        return written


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
