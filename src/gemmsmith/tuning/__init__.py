"""Searching for the fastest way to run given shapes, and filing it for later calls."""

from gemmsmith.tuning.search import MODES
from gemmsmith.tuning.tuner import Tuner, Tuning, tune

__all__ = ["MODES", "Tuner", "Tuning", "tune"]
