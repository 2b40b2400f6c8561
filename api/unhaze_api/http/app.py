"""Puts the routes, the web page and the API's documentation together."""

import mimetypes
from importlib.metadata import version
from pathlib import Path
from typing import Any, NoReturn

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema
from starlette.exceptions import HTTPException

from unhaze_api.gateway import Gateway
from unhaze_api.http import offer, pictures, status
from unhaze_api.http.middleware import Supervisor
from unhaze_api.http.problems import Problem

_WEB = Path(__file__).parents[1] / "web"
_REFERENCE = "#/components/schemas/{model}"
# The one rule that OpenSeadragon adds to the page.
_VIEWERS_STYLE = "'sha256-9xTiqzfwFaL2SGb1rmr8gysEwVVjIvqWAgmZgqFqpEE='"
_PAGE_POLICY = (
    f"default-src 'self'; img-src 'self' blob:; style-src 'self' {_VIEWERS_STYLE}; "
    "base-uri 'none'; frame-ancestors 'none'"
)
# Left to guess, a browser would mix the scripts of two releases.
_ASK_FIRST = {"Cache-Control": "no-cache"}


class _PageFiles(StaticFiles):
    def file_response(self, *arguments: Any, **options: Any) -> Response:
        response = super().file_response(*arguments, **options)
        response.headers.update(_ASK_FIRST)
        return response


# On Windows these come from the registry, which often calls a script plain text. Browsers then refuse it.
mimetypes.add_type("text/javascript", ".js")
mimetypes.add_type("text/css", ".css")
mimetypes.add_type("image/svg+xml", ".svg")


def create_app(gateway: Gateway) -> FastAPI:
    """The application in front of an open gateway. It has job routes only if the gateway has jobs."""
    app = FastAPIOffline(
        title="unhaze",
        version=version("unhaze"),
        description="Removes haze from drone and aerial imagery. Errors are RFC 9457 problem documents.",
        redoc_url=None,
        swagger_ui_parameters={"validatorUrl": None},  # or the page would call swagger.io
        generate_unique_id_function=lambda route: route.name,
        exception_handlers={HTTPException: _pass_on, RequestValidationError: _pass_on},
    )
    app.state.gateway = gateway
    app.add_middleware(Supervisor, gateway=gateway)
    app.include_router(pictures.router)
    app.include_router(offer.router)
    unseen: list[type[BaseModel]] = [Problem]  # models that OpenAPI refers to, but no route's signature names
    if gateway.jobs:
        from unhaze_api.http import job_downloads, job_schemas, job_uploads, jobs, previews  # SQLAlchemy too

        for routes in (job_uploads, jobs, job_downloads, previews):
            app.include_router(routes.router)
        unseen.append(job_schemas.JobPlan)
    if gateway.devices:
        from unhaze_api.http import devices

        app.include_router(devices.router)
    app.include_router(status.router)
    app.add_api_route("/", _page, include_in_schema=False)
    app.mount("/web", _PageFiles(directory=_WEB))
    describe = app.openapi

    def describe_fully() -> dict[str, Any]:
        document = describe()
        _, schemas = models_json_schema([(model, "validation") for model in unseen], ref_template=_REFERENCE)
        document["components"]["schemas"] |= schemas["$defs"]
        return document

    app.openapi = describe_fully  # type: ignore[method-assign]
    return app


async def _page() -> FileResponse:
    return FileResponse(_WEB / "index.html", headers={"Content-Security-Policy": _PAGE_POLICY} | _ASK_FIRST)


async def _pass_on(_: Request, error: Exception) -> NoReturn:
    """Replaces FastAPI's own error bodies: `Supervisor` answers for every error."""
    raise error
