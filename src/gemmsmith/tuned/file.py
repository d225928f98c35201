"""The tuning file. Its format, which docs/tuning.md describes, must stay readable by every later release."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import platformdirs

from gemmsmith.backend import Identity
from gemmsmith.files import check_writable, replacing
from gemmsmith.tuned.keys import Workpiece

VERSION = 1
VARIABLE = "GEMMSMITH_TUNING_FILE"

type Entry = dict[str, Any]


def default_path() -> Path:
    return expanded(os.environ.get(VARIABLE) or platformdirs.user_data_path("gemmsmith") / "tuning.json")


def expanded(path: str | os.PathLike[str]) -> Path:
    try:
        return Path(path).expanduser()
    except RuntimeError:
        raise ValueError(
            f"the tuning file {path} is in a home folder that does not exist; give its full path"
        ) from None


def key_of(entry: object) -> tuple[Identity, Workpiece] | None:
    """None for an entry that this version does not understand."""
    if not isinstance(entry, dict):
        return None
    identity, workpiece = ([entry.get(name) for name in record._fields] for record in (Identity, Workpiece))
    if all(type(value) in (str, int) for value in identity + workpiece):
        return Identity._make(identity), Workpiece._make(workpiece)
    return None


def read(path: Path) -> dict[str, Any]:
    """The whole document. A missing or empty file has no entries, and a damaged or newer one raises ValueError."""
    if path.exists() and not path.is_file():
        raise ValueError(f"the tuning file {path} is not a file; name another")
    try:
        content = path.read_bytes()
        document = json.loads(content) if content.strip() else {}
    except FileNotFoundError:
        document = {}
    except (ValueError, RecursionError) as error:
        raise ValueError(f"the tuning file {path} is damaged ({error}); mend it, or move it away") from None
    match document:
        case {"version": int(version)} if version > VERSION:
            raise ValueError(
                f"the tuning file {path} is of version {version}, and this gemmsmith knows only {VERSION}; "
                "upgrade gemmsmith, or name another file"
            )
        case {"version": 1, "entries": list()}:
            return dict(document)
        case dict() if not document:
            return {"version": VERSION, "entries": []}
    raise ValueError(
        f'the tuning file {path} is damaged (it needs a "version" and "entries"); mend it, or move it away'
    )


def check_editable(path: Path) -> None:
    read(path)
    path.resolve().parent.mkdir(parents=True, exist_ok=True)
    check_writable(path)
    check_writable(_lock_of(path))  # which another user may have left


def _lock_of(path: Path) -> Path:
    return Path(f"{path.resolve()}.lock")


@contextmanager
def editing(path: Path) -> Iterator[list[Any]]:
    """The entries, to change in place. Other writers wait meanwhile, and readers see the old file or the new."""
    from filelock import FileLock  # which takes long to import

    check_editable(path)
    with FileLock(_lock_of(path)):
        document = read(path)
        yield document["entries"]
        with replacing(path) as stream:
            stream.write(json.dumps(document, indent=1).encode() + b"\n")
