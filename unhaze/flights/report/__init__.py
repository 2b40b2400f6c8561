"""The flight report: one HTML file, which runs no script and fetches nothing."""

from unhaze.flights.report.page import OPENING, Row, render
from unhaze.flights.report.previews import before_and_after

__all__ = ["OPENING", "Row", "before_and_after", "render"]
