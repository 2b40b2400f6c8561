"""What routes are given: the gateway, and the caller."""

from typing import TYPE_CHECKING, Annotated, Any

from fastapi import Depends, Request, Security
from fastapi.security import HTTPBearer

from unhaze_api.access import Caller
from unhaze_api.gateway import Gateway
from unhaze_api.http.problems import documented

if TYPE_CHECKING:
    from unhaze_api.jobs.service import Jobs
else:
    Jobs = Any  # a gateway without jobs does not import SQLAlchemy

# It only describes the scheme in OpenAPI: `Keys` reads the header, the same way for every transport.
bearer = HTTPBearer(auto_error=False, description="An API key, where the server has any.")

ACCESS_PROBLEMS = documented(
    {
        401: "The key is missing or unknown.",
        403: "The request came from another site's page, or names an S3 prefix that the key may not use.",
    }
)
JOB_PROBLEMS = ACCESS_PROBLEMS | documented(
    {
        404: "There is no such job or file, or it is another key's.",
        422: "A field or a file name is wrong.",
        503: "The server is busy, or its database or storage is away.",
        507: "The server's disk, or your quota, has no room for the job.",
    }
)


async def _gateway(request: Request) -> Gateway:
    return request.app.state.gateway


async def _jobs(request: Request) -> Jobs:
    return request.app.state.gateway.jobs


Core = Annotated[Gateway, Depends(_gateway)]
Service = Annotated[Jobs, Depends(_jobs)]


async def caller_of(request: Request, gateway: Core, _: Annotated[object, Security(bearer)]) -> Caller:
    return noted(request, gateway.keys.authenticate(request.headers.get("Authorization")))


def noted(request: Request, caller: Caller) -> Caller:
    """Marks the request as this caller's, for the log and for the limit on connections."""
    request.state.caller = caller.name
    return caller


authenticated = Depends(caller_of)
Who = Annotated[Caller, authenticated]
