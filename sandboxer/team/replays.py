"""An event of one checkout, as it would be in another."""

import os
import re
from typing import Any

from sandboxer.store.history import KeptEvent


def replayed(kept: KeptEvent, folder: str) -> KeptEvent:
    """With no transcript, and in a conversation of its own."""
    payload, native = moved([kept.payload, kept.native], kept.folder, folder)
    payload |= {field: "" for field in payload if field.endswith("transcript_path")}
    payload["session_id"] = f"replay-{os.urandom(4).hex()}"
    return kept.model_copy(update={"payload": payload, "native": native})


def moved(value: Any, old: str | None, new: str) -> Any:
    """A JSON value with the paths into one folder as paths into another."""
    if isinstance(value, dict):
        return {name: moved(item, old, new) for name, item in value.items()}
    if isinstance(value, list):
        return [moved(item, old, new) for item in value]
    if old and isinstance(value, str):
        return re.sub(rf"{re.escape(old)}(?![\w.-])", lambda _: new, value)
    return value
