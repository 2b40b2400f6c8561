"""Any picture as a screen can show it: small previews, and tiles to zoom into. Nothing here is a result."""

from unhaze.display.pyramid import MAX_WIDTH, TILE, Pyramid, Shown

__all__ = ["MAX_WIDTH", "TILE", "Pyramid", "Shown"]
