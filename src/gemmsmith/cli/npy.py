"""Reading and writing .npy files."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from gemmsmith.files import replacing


def load(path: Path) -> np.ndarray:
    """One array. Unlike `np.load`, this takes neither an archive nor a pickle for one."""
    try:
        with path.open("rb") as file:
            return np.lib.format.read_array(file, allow_pickle=False)
    except OSError as error:
        raise OSError(f"cannot read {path}: {error.strerror or error}") from error
    except Exception as error:  # A damaged header raises whatever NumPy's parsers happen to.
        raise ValueError(f"cannot read {path} as one array saved by numpy.save: {error}") from error


def save(path: Path, array: np.ndarray) -> None:
    with replacing(path) as file:
        np.save(file, array, allow_pickle=False)
