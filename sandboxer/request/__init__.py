"""Putting instructions into model requests. These builders are pure: they run no hook and keep no state."""

from collections.abc import Mapping
from typing import Any, Literal

from sandboxer.errors import InputError
from sandboxer.request.anthropic import Messages
from sandboxer.request.draft import Draft
from sandboxer.request.gemini import GenerateContent
from sandboxer.request.openai import ChatCompletions, Responses

__all__ = ["APIS", "Api", "Draft", "read_request"]

Api = Literal["anthropic", "openai-chat", "openai-responses", "gemini"]
APIS: dict[str, type[Draft]] = {it.api: it for it in (Messages, ChatCompletions, Responses, GenerateContent)}


def read_request(request: Mapping[str, Any], api: str) -> Draft:
    """Raises `InputError` if the request is not one for that API."""
    if api not in APIS:
        raise InputError(f"There is no API named {api!r}.", f"Use one of {', '.join(APIS)}.")
    if not isinstance(request, Mapping):
        raise InputError(f"The request must be a JSON object, not {type(request).__name__}.")
    return APIS[api](request)
