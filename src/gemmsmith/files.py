"""Writing an output file whole or not at all."""

from __future__ import annotations

import errno
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


def check_writable(path: Path) -> None:
    """Refuse an output before the work is done, and one that a rename would wrongly replace."""
    target = Path(os.path.realpath(path))
    with _writing(path):
        if target.exists() and not target.is_file():
            raise OSError("it is not a regular file")
        if target.exists() and not os.access(target, os.W_OK):
            raise OSError(os.strerror(errno.EACCES))
        tempfile.TemporaryFile(dir=target.parent).close()


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Write beside `path`, then rename, so that it holds either its old contents or all of the new."""
    target = Path(os.path.realpath(path))
    # A directory rather than a file, whose mode would be private instead of following the umask.
    with _writing(path), tempfile.TemporaryDirectory(prefix=".gemmsmith-", dir=target.parent) as directory:
        draft = Path(directory, target.name)
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OSError(f"cannot write {path}: {error.strerror or error}") from error
