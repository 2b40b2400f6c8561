"""What a mosaic has settled for one of its tiles, besides the field."""

import math
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from unhaze.core.field import Field
from unhaze.core.report import Reason
from unhaze.core.verdict import Verdict
from unhaze.pixels.levels import Levels

# Resampling rounds off the corners of a field, and holds it level at its edges. Neither may show as a seam.
_FINER, _LARGEST_GRID = 16, 1024


@dataclass(frozen=True, eq=False)
class TileTerms:
    """The verdict, levels and collars are the whole mosaic's.

    The tile's field is a few of the mosaic's cells, which reach beyond the tile. `extent` is the tile's top,
    left, bottom and right, counted in those cells.
    """

    verdict: Verdict
    levels: Levels
    collars: tuple[float, ...]
    extent: tuple[float, ...]

    def fit(self, cells: Field, height: int, width: int) -> Field:
        """The field over the tile alone, whose size in pixels is given."""

        def places(start: float, end: float, pixels: int) -> np.ndarray:
            count = min(math.ceil((end - start) * _FINER), _LARGEST_GRID, pixels)
            return (start + (np.arange(count) + 0.5) * (end - start) / count - 0.5).astype(np.float32)

        top, left, bottom, right = self.extent
        x, y = np.meshgrid(places(left, right, width), places(top, bottom, height))
        return cells.at(x, y)

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON values."""
        reason = self.verdict.reason
        return asdict(self) | {
            "verdict": asdict(self.verdict) | {"reason": reason.value if reason else None},
            "levels": {key: np.asarray(value).tolist() for key, value in vars(self.levels).items()},
        }

    @classmethod
    def from_dict(cls, facts: dict[str, Any]) -> "TileTerms":
        reason = facts["verdict"]["reason"]
        levels: dict[str, Any] = {
            key: np.array(value, np.float32) if isinstance(value, list) else value
            for key, value in facts["levels"].items()
        }
        ndvi = tuple(facts["verdict"].get("ndvi") or ()) or None
        verdict = Verdict(**facts["verdict"] | {"reason": reason and Reason(reason), "ndvi": ndvi})
        return cls(verdict, Levels(**levels), tuple(facts["collars"]), tuple(facts["extent"]))
