"""The server's own refusals, and the status that each error is answered with."""

from typing import Any

from fastapi import Response
from pydantic import BaseModel

from sandboxer.errors import InputError, SandboxerError
from sandboxer.team.wire import Missing, Problem


class Refusal(SandboxerError):
    def __init__(self, status: int, message: str, fix: str | None = None) -> None:
        super().__init__(message, fix)
        self.status = status


class Incomplete(Refusal):
    def __init__(self, missing: Missing) -> None:
        super().__init__(409, missing.message)
        self.missing = missing


def shutting_down() -> Refusal:
    return Refusal(503, "The server is shutting down.", "Try again in a moment.")


def as_json(body: BaseModel, status: int = 200) -> Response:
    return Response(body.model_dump_json(exclude_defaults=True), status, media_type="application/json")


def described_as(media_type: str, others: dict[int, object] | None = None) -> dict[str, Any]:
    """For a route whose answer is not JSON, although its refusals are."""
    return {"response_class": Response, "responses": {200: {"content": {media_type: {}}}, **(others or {})}}


def response_to(error: SandboxerError) -> Response:
    if isinstance(error, Incomplete):
        return as_json(error.missing, error.status)
    status = error.status if isinstance(error, Refusal) else 400 if isinstance(error, InputError) else 503
    headers = {"WWW-Authenticate": "Bearer"} if status == 401 else None
    return Response(problem_of(error).model_dump_json(), status, headers, "application/json")


def problem_of(error: SandboxerError) -> Problem:
    """A message may quote a path that is not UTF-8."""
    message, fix = (it and it.encode(errors="backslashreplace").decode() for it in (error.message, error.fix))
    return Problem(message=message or "", fix=fix)
