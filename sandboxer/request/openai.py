"""OpenAI Chat Completions and Responses. Instructions are messages of their own."""

from collections.abc import Mapping
from typing import Any

from sandboxer.errors import InputError
from sandboxer.request.draft import Draft, roles_of
from sandboxer.request.labels import is_labelled, with_labels
from sandboxer.request.outline import Anchor, Outline
from sandboxer.request.values import as_list, get, given, texts_of

_PRIVILEGED = ("system", "developer")
_NO_INPUT = -1


class _OpenAI(Draft):
    roles: list[Any]

    def identity(self, message: Any) -> object:
        call = get(message, "tool_call_id") or get(message, "call_id")
        return call or next(iter(texts_of(get(message, "content"))), "")

    def prompt_texts(self, message: Any) -> list[str] | None:
        return texts_of(get(message, "content")) if get(message, "role") == "user" else None

    def spliced(self, key: str, role: str, additions: list[tuple[int, str]]) -> list[Any]:
        """The messages without our old ones, and with each addition after the message at its index."""
        old = {}
        for index in [i for i, it in enumerate(self.roles) if it in _PRIVILEGED]:
            texts = texts_of(get(self.messages[index], "content"))
            if len(texts) == 1 and is_labelled(key, texts[0]):
                old[index] = texts[0]
        new: dict[int, list[Any]] = {}
        for index, text in additions:
            place = self._after_results(index)
            following = place + len(new.setdefault(place, []))
            # The caller may have put a cache breakpoint on the old one.
            same = old.get(following) == text
            new[place].append(self.messages[following] if same else {"role": role, "content": text})
        messages = list(self.messages)
        for index in sorted({*old, *new}, reverse=True):
            messages[index : index + (index in old)] = new.get(index, ())
        return messages

    def _after_results(self, index: int) -> int:
        """Nothing may come between a tool call and its results."""
        while index >= 0 and index + 1 < len(self.messages) and self.is_result(index + 1):
            index += 1
        return index + 1

    def is_result(self, index: int) -> bool:
        return self.roles[index] in ("tool", "function")


class ChatCompletions(_OpenAI):
    api = "openai-chat"

    def __init__(self, request: Mapping[str, Any]) -> None:
        super().__init__(request)
        self.messages = as_list(request.get("messages"), "messages")
        self.roles = roles_of(self.messages, "messages")
        self.spots = [i for i, role in enumerate(self.roles) if role in ("user", "tool", "function")]

    def content(self) -> dict[str, Any]:
        return {"messages": self.messages}

    def assemble(self, key: str, system: str, additions: dict[int, str]) -> dict[str, Any]:
        # Every compatible server knows `system`, and OpenAI reads it as `developer` where that is the name.
        role, last_leading = "system", -1
        for index, own_role in enumerate(self.roles):
            if own_role not in _PRIVILEGED:
                break
            if not is_labelled(key, "".join(texts_of(get(self.messages[index], "content")))):
                role, last_leading = own_role, index
        placed = [(last_leading, system)] if system else []
        return {**self.request, "messages": self.spliced(key, role, placed + sorted(additions.items()))}


class Responses(_OpenAI):
    api = "openai-responses"

    def __init__(self, request: Mapping[str, Any]) -> None:
        super().__init__(request)
        if "messages" in request or "contents" in request:
            raise InputError(
                "A Responses request has `input`, and this one is for another API.", "Name that API."
            )
        items = self._input = given(request.get("input"))
        if isinstance(items, str):
            items = [{"role": "user", "content": items}]
        self.messages = [] if items is None else as_list(items, "input")
        self.roles = roles_of(self.messages, "input")
        self.spots = [
            i for i, role in enumerate(self.roles) if role == "user" or (not role and self.is_result(i))
        ]
        self._instructions = given(request.get("instructions"))
        if not isinstance(self._instructions, str | None):
            raise InputError("The request's instructions must be a string.")
        self._previous = given(request.get("previous_response_id"))
        stored = given(request.get("conversation"))
        self.chain = str(self._previous or get(stored, "id") or stored or "")

    def is_result(self, index: int) -> bool:
        kind = get(self.messages[index], "type")
        return type(kind) is str and kind.endswith(("_output", "_approval_response"))

    def content(self) -> dict[str, Any]:
        return {"instructions": self._instructions, "input": self.messages}

    def outline(self) -> Outline:
        outline = super().outline()
        outline.last = outline.last or Anchor(_NO_INPUT, "", self.chain)
        return outline

    def locate(self, anchor: Anchor) -> int | None:
        if self.chain:
            # OpenAI holds the history, and with it whatever an earlier request carried.
            retried = self._previous or anchor == self.outline().last
            if anchor.chain != self.chain or not retried:
                return None
        if self.spots:
            return super().locate(anchor)
        return max((i for i, role in enumerate(self.roles) if role != "developer"), default=_NO_INPUT)

    def assemble(self, key: str, system: str, additions: dict[int, str]) -> dict[str, Any]:
        request = dict(self.request)
        if additions or not isinstance(self._input, str | None):
            request["input"] = self.spliced(key, "developer", sorted(additions.items()))
        if instructions := with_labels(key, self._instructions or "", system):
            request["instructions"] = instructions
        elif self._instructions:
            del request["instructions"]
        return request
