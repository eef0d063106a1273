"""Reading and copying the parts of a request, which are plain values or the SDKs' pydantic models."""

from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import BaseModel

from sandboxer.errors import InputError


def get(value: Any, name: str) -> Any:
    if type(value) is dict:
        return value.get(name)
    if isinstance(value, BaseModel):
        return value.__dict__.get(name) or (value.__pydantic_extra__ or {}).get(name)
    return value.get(name) if isinstance(value, Mapping) else None


def changed(value: Any, name: str, new: Any) -> Any:
    """A shallow copy with one member replaced."""
    return value.model_copy(update={name: new}) if isinstance(value, BaseModel) else {**value, name: new}


def given(value: Any) -> Any:
    """None in place of the SDKs' markers for an argument that is left out."""
    return None if type(value).__name__ in ("NotGiven", "Omit") else value


def as_list(value: Any, name: str) -> list[Any]:
    """A list of the same items, which is the builder's to change."""
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, Iterator):
        raise InputError(f"The request's {name} is an iterator, which reading would use up.", "Pass a list.")
    kind = "missing" if value is None else f"of type {type(value).__name__}"
    raise InputError(
        f"The request's {name} is {kind}.", "Give a list, or name the API that the request is for."
    )


def texts_of(content: Any) -> list[str]:
    """The texts in a string, or in a list of strings and blocks."""
    blocks = content if isinstance(content, list | tuple) else [content]
    texts = (block if isinstance(block, str) else get(block, "text") for block in blocks)
    return [text for text in texts if isinstance(text, str)]
