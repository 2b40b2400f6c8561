"""What the routes that give pictures for display have in common."""

from typing import Annotated, Any, Literal

from fastapi import Query

from unhaze.display import MAX_WIDTH, Shown
from unhaze_api.http.bodies import BINARY

USUAL_WIDTH = 1024

Side = Literal["before", "after"]
Width = Annotated[int, Query(ge=1, le=MAX_WIDTH, description="The most pixels across. Nothing is enlarged.")]

SHOWN: dict[str, Any] = {
    "description": "An upright 8-bit JPEG, or a PNG if part of it is empty.",
    "content": {kind: {"schema": BINARY} for kind in ("image/jpeg", "image/png")},
    "headers": {
        f"Unhaze-{side}": {
            "description": "Of the whole picture, at full size.",
            "schema": {"type": "integer"},
        }
        for side in ("Width", "Height")
    },
}


def headers_of(shown: Shown) -> dict[str, str]:
    return {"Unhaze-Width": str(shown.width), "Unhaze-Height": str(shown.height)}
