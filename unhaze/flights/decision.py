"""What a group has decided for one of its pictures, and how that is stored and sent."""

import json
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from unhaze.core.field import Field
from unhaze.tiles.terms import TileTerms

FORMAT = 3
"""It adds `tile`. Any other decision is still written in format 2, as its bytes mark finished outputs."""
_HALF = np.dtype("<f2")
_START = b'{"format"'
_FIRST_SHAPE = (32, 32, 6)


@dataclass(frozen=True, eq=False)
class Decision:
    """Without a `field` the picture keeps its own, and without `evidence` its own verdict.

    `steadied` says that the group changed what would have become of it alone. `tile` is for a
    tile of a mosaic.
    """

    field: Field | None = None
    evidence: float | None = None
    steadied: bool = False
    tile: TileTerms | None = None

    def pack(self) -> bytes:
        """A line of JSON, then the field in half precision: within a quarter of a level at any usual gain."""
        cells = np.dstack([self.field.gain, self.field.offset]).astype(_HALF) if self.field else None
        # Rounded away from zero, so that a slight change elsewhere in the group leaves these bytes alone.
        evidence = self.evidence and math.copysign(math.ceil(abs(self.evidence) * 4) / 4, self.evidence)
        head = {
            "format": FORMAT if self.tile else 2,
            "evidence": evidence,
            "steadied": self.steadied,
            "shape": None if cells is None else cells.shape,
        } | ({"tile": self.tile.to_dict()} if self.tile else {})
        return json.dumps(head).encode() + b"\n" + (b"" if cells is None else cells.tobytes())

    @classmethod
    def unpack(cls, data: bytes | None) -> "Decision":
        """Format 1 was the bare field of a frame that had been steadied, and nothing for any other."""
        if not data:
            return cls()
        head: dict[str, Any] = {"evidence": None, "steadied": True, "shape": _FIRST_SHAPE}
        if data.startswith(_START):
            line, _, data = data.partition(b"\n")
            head = json.loads(line)
        field = _field(data, head["shape"]) if head["shape"] else None
        tile = TileTerms.from_dict(head["tile"]) if "tile" in head else None
        return cls(field, head["evidence"], head["steadied"], tile)


def _field(data: bytes, shape: tuple[int, ...]) -> Field:
    halves = np.split(np.frombuffer(data, _HALF).reshape(shape), 2, axis=2)
    return Field(*(half.astype(np.float32) for half in halves))
