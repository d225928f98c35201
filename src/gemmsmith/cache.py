"""Compiled kernels, kept in memory and on disk under a digest of their source, options and target."""

import functools
import hashlib
import os
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import platformdirs

_CHECKSUM_BYTES = hashlib.sha256().digest_size
_memory: dict[tuple[str, object], Any] = {}

# Neither LLVM's context nor every OpenCL compiler may be entered from two threads, or forked half-way.
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def once[Loaded](make: Callable[[], Loaded]) -> Callable[[], Loaded]:
    """As `functools.cache`, but threads that ask together all get the same object."""
    remembered = functools.cache(make)

    @functools.wraps(make)
    def get() -> Loaded:
        with _lock:
            return remembered()

    return get


def directory() -> Path:
    return Path(os.environ.get("GEMMSMITH_CACHE_DIR") or platformdirs.user_cache_dir("gemmsmith"))


def loaded_count() -> int:
    """How many programs this process has compiled or read from disk."""
    return len(_memory)


def kernel[Loaded](
    source: str,
    options: str,
    target: str,
    build: Callable[[], bytes],
    load: Callable[[bytes], Loaded],
    owner: object = None,
) -> Loaded:
    """`load(build())`, skipping what was done before. What is loaded belongs to `owner`, such as a context."""
    digest = hashlib.sha256("\0".join((source, options, target)).encode()).hexdigest()
    with _lock:
        if (digest, owner) not in _memory:
            path = directory() / f"{digest}.bin"
            binary = _read(path)
            if binary is None:
                binary = build()
                with suppress(OSError):  # an unwritable cache only costs the next process a compile
                    _write(path, binary)
            _memory[digest, owner] = load(binary)
        loaded: Loaded = _memory[digest, owner]
    return loaded


def _checksum(path: Path, binary: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + binary).digest()


def _read(path: Path) -> bytes | None:
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    binary = stored[_CHECKSUM_BYTES:]
    return binary if stored[:_CHECKSUM_BYTES] == _checksum(path, binary) else None


def _write(path: Path, binary: bytes) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as staging:
        draft = Path(staging, path.name)
        draft.write_bytes(_checksum(path, binary) + binary)
        draft.replace(path)
