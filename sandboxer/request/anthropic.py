"""Anthropic Messages. Our blocks come last: after `tool_result` blocks, and after cache breakpoints."""

from collections.abc import Mapping
from typing import Any

from sandboxer.request.blocks import may_hold_labels, with_text
from sandboxer.request.draft import Draft, roles_of
from sandboxer.request.labels import with_labels
from sandboxer.request.values import as_list, changed, get, given, texts_of


def _block(text: str) -> dict[str, str]:
    return {"type": "text", "text": text}


def _blocks(message: Any) -> list[Any]:
    content = get(message, "content")
    return [_block(content)] if isinstance(content, str) else as_list(content, "user message's content")


class Messages(Draft):
    api = "anthropic"

    def __init__(self, request: Mapping[str, Any]) -> None:
        super().__init__(request)
        self.messages = as_list(request.get("messages"), "messages")
        self.spots = [i for i, role in enumerate(roles_of(self.messages, "messages")) if role == "user"]
        system = given(request.get("system"))
        self._system = system if isinstance(system, str | None) else as_list(system, "system")

    def identity(self, message: Any) -> object:
        first = next(iter(_blocks(message)), None)
        return get(first, "tool_use_id") or get(first, "text") or get(first, "type")

    def prompt_texts(self, message: Any) -> list[str] | None:
        blocks = _blocks(message)
        return None if blocks and get(blocks[0], "type") == "tool_result" else texts_of(blocks)

    def texts_beside_results(self, message: Any) -> list[str]:
        return texts_of(_blocks(message))

    def content(self) -> dict[str, Any]:
        return {"system": self._system, "messages": self.messages}

    def assemble(self, key: str, system: str, additions: dict[int, str]) -> dict[str, Any]:
        messages = list(self.messages)
        for index in {*may_hold_labels(messages, self.spots, "content"), *additions}:
            blocks = with_text(_blocks(messages[index]), key, additions.get(index, ""), _block, start=1)
            messages[index] = changed(messages[index], "content", blocks)
        request = {**self.request, "messages": messages}
        if isinstance(self._system, list):
            new: object = with_text(self._system, key, system, _block, start=0)
        else:
            new = with_labels(key, self._system or "", system)
        if new:
            request["system"] = new
        elif self._system:
            del request["system"]
        return request
