"""For the APIs whose messages are lists of blocks: adding ours at the end, and taking out old ones."""

from collections.abc import Callable, Sequence
from typing import Any

from sandboxer.request.labels import OPENING, is_labelled
from sandboxer.request.values import get


def with_text(
    blocks: Sequence[Any], key: str, text: str, make: Callable[[str], Any], start: int
) -> list[Any]:
    """The blocks with `text` as our only one. Those before `start` are the caller's, whatever they say."""
    kept = list(blocks[:start])
    for block in blocks[start:]:
        own = block if isinstance(block, str) else get(block, "text")
        if not is_labelled(key, own):
            kept.append(block)
        elif own == text:
            kept.append(block)
            text = ""
        elif kept and isinstance(kept[-1], dict) and (marker := get(block, "cache_control")):
            # The caller put a cache breakpoint on our block, and it should outlast the block.
            kept[-1] = {"cache_control": marker, **kept[-1]}
    return [*kept, make(text)] if text else kept


def may_hold_labels(messages: Sequence[Any], spots: Sequence[int], member: str) -> list[int]:
    """This looks at the whole history for each request, so it is kept to a few operations a message."""
    found = []
    for index in spots:
        message = messages[index]
        blocks: Any = message.get(member) if type(message) is dict else get(message, member)
        if type(blocks) in (list, tuple) and len(blocks) > 1:
            for block in blocks:
                text = block.get("text") if type(block) is dict else get(block, "text")
                if type(text) is str and text.startswith(OPENING):
                    found.append(index)
                    break
    return found
