"""Gemini `generateContent`: the REST body, or the Python client's arguments."""

from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import BaseModel

from sandboxer.errors import InputError
from sandboxer.request.blocks import may_hold_labels, with_text
from sandboxer.request.draft import Draft
from sandboxer.request.labels import SEPARATOR, with_labels
from sandboxer.request.values import as_list, changed, get, texts_of

_REST_ONLY = frozenset(
    {"systemInstruction", "generationConfig", "safetySettings", "tools", "toolConfig", "cachedContent"}
    | {"system_instruction", "generation_config", "safety_settings", "tool_config", "cached_content"}
)


def _is_content(value: Any) -> bool:
    return get(value, "parts") is not None


def _part(value: Any) -> Any:
    return {"text": value} if isinstance(value, str) else value


def _parts(content: Any) -> list[Any]:
    parts = get(content, "parts")
    return list(parts) if isinstance(parts, list | tuple) else [parts]


def _with_parts(content: Any, key: str, text: str, start: int) -> Any:
    parts = with_text(_parts(content), key, text, _part, start)
    if isinstance(content, BaseModel):
        # The client does not convert a plain part inside one of its own objects.
        parts = get(type(content)(parts=parts), "parts")
    return changed(content, "parts", parts)


class _Loose(dict[str, Any]):
    """A run of bare strings, parts and files, of which the Python client makes one entry."""


def _grouped(items: list[Any]) -> list[Any]:
    contents: list[Any] = []
    for item in items:
        if _is_content(item):
            contents.append(item)
            continue
        if isinstance(item, int | float | None):
            raise InputError(f"The request's contents hold {item!r}, which is neither a message nor a part.")
        role = "model" if get(item, "function_call") or get(item, "functionCall") else "user"
        nested = isinstance(item, list) or bool(contents and get(contents[-1], "nested"))
        if nested or not (contents and isinstance(contents[-1], _Loose) and contents[-1]["role"] == role):
            contents.append(_Loose(role=role, parts=[], nested=isinstance(item, list)))
        contents[-1]["parts"] += item if isinstance(item, list) else [item]
    return contents


class GenerateContent(Draft):
    api = "gemini"

    def __init__(self, request: Mapping[str, Any]) -> None:
        super().__init__(request)
        contents = request.get("contents")
        if contents is None:
            raise InputError("The request has no contents.", "Give them, or name the API that it is for.")
        self._single = not isinstance(contents, list | tuple | Iterator)
        items = [contents] if self._single else as_list(contents, "contents")
        self._plain = not self._single and all(type(it) is dict and "parts" in it for it in items)
        self.messages = items if self._plain else _grouped(items)
        roles = [it.get("role") if type(it) is dict else get(it, "role") for it in self.messages]
        self.spots = [i for i, role in enumerate(roles) if role != "model"]
        # The REST API has the model in its address, so a body rarely names it.
        self._python = "config" in request or ("model" in request and _REST_ONLY.isdisjoint(request))
        self._options = (request.get("config") or {}) if self._python else request
        if not isinstance(self._options, Mapping | BaseModel):
            raise InputError("The request's config must be an object.")
        spellings = ("system_instruction", "systemInstruction")
        present = (name for name in spellings if get(self._options, name) is not None)
        self._name = next(present, spellings[not self._python])

    def identity(self, message: Any) -> object:
        first = _part(next(iter(_parts(message)), None))
        response = get(first, "function_response") or get(first, "functionResponse")
        return (get(response, "name"), get(response, "id")) if response else get(first, "text")

    def prompt_texts(self, message: Any) -> list[str] | None:
        parts = _parts(message)
        answers = any(get(part, "function_response") or get(part, "functionResponse") for part in parts)
        return None if answers else texts_of(parts)

    def texts_beside_results(self, message: Any) -> list[str]:
        return texts_of(_parts(message))

    def content(self) -> dict[str, Any]:
        return {"systemInstruction": get(self._options, self._name), "contents": self.request["contents"]}

    def assemble(self, key: str, system: str, additions: dict[int, str]) -> dict[str, Any]:
        request = dict(self.request)
        if (
            system
            and self.spots
            and (get(self._options, "cached_content") or get(self._options, "cachedContent"))
        ):
            # A request that uses a cache may have no system instruction.
            first = self.spots[0]
            additions = {**additions, first: SEPARATOR.join(filter(None, (system, additions.get(first))))}
            system = ""
        request["contents"] = self._contents(key, additions)
        old = get(self._options, self._name)
        if (new := self._system(old, key, system)) is old:
            return request
        options = changed(self._options if self._python else request, self._name, new)
        if new is None and isinstance(options, dict):
            del options[self._name]
        return {**request, "config": options} if self._python else options

    def _contents(self, key: str, additions: dict[int, str]) -> Any:
        contents = list(self.messages)
        touched = {*may_hold_labels(contents, self.spots, "parts"), *additions}
        if self._plain:
            for index in touched:
                contents[index] = _with_parts(contents[index], key, additions.get(index, ""), start=1)
            return contents
        items: list[Any] = []
        for index, content in enumerate(contents):
            text = additions.get(index, "")
            if isinstance(content, _Loose):
                parts = with_text(content["parts"], key, text, str, start=1)
                items += [parts] if content["nested"] else parts
            else:
                items.append(_with_parts(content, key, text, start=1) if index in touched else content)
        return self.request["contents"] if self._single and not touched else items

    def _system(self, old: Any, key: str, text: str) -> Any:
        if old is None and not self._python:
            return {"parts": [{"text": text}]} if text else None
        if old is None or isinstance(old, str):
            new = with_labels(key, old or "", text)
            return old if new == (old or "") else new or None
        if _is_content(old):
            content = _with_parts(old, key, text, start=0)
            return old if _parts(content) == _parts(old) else content if _parts(content) else None
        parts = list(old) if isinstance(old, list | tuple) else [old]
        new_parts = with_text(parts, key, text, str, start=0)
        return old if new_parts == parts else new_parts or None
