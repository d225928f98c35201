"""Grids of cases that check a device against the reference, through the public interface."""

from gemmsmith.conformance.cases import Case, Grid, Outcome
from gemmsmith.conformance.grids import all_grids
from gemmsmith.conformance.pool import DEFAULT_TIMEOUT, run
from gemmsmith.conformance.report import Report
from gemmsmith.conformance.selection import select

__all__ = ["DEFAULT_TIMEOUT", "Case", "Grid", "Outcome", "Report", "all_grids", "run", "select"]
