"""Edits to an agent's settings, which are JSON or, for Codex, TOML."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sandboxer.agents.toml_editor import TomlEditor
from sandboxer.dialects.syntax import member
from sandboxer.documents import read_text, read_toml, write_atomically
from sandboxer.editing import JsonEditor, edit_json

Editor = JsonEditor | TomlEditor


@contextmanager
def edit(path: Path) -> Iterator[Editor]:
    if path.suffix != ".toml":
        with edit_json(path) as json_editor:
            yield json_editor
        return
    text = ""
    if path.exists():
        read_toml(path)  # For its message, if the file is broken.
        text = read_text(path)
    editor = TomlEditor(text, str(path))
    yield editor
    if editor.text != text:
        write_atomically(path, editor.text.encode())


def handlers(document: object) -> Iterator[tuple[str, int, int, dict[str, Any]]]:
    """The handlers that stand where the agents look for them, with their event, group and place in it."""
    events = member(document, "hooks")
    for event, groups in events.items() if isinstance(events, dict) else ():
        for number, group in enumerate(groups if isinstance(groups, list) else ()):
            listed = member(group, "hooks")
            for index, handler in enumerate(listed if isinstance(listed, list) else ()):
                if isinstance(handler, dict):
                    yield event, number, index, handler


def remove_handler(editor: Editor, event: str, group: int, index: int) -> None:
    """Also its group and its event, if it was their last."""
    groups = editor.data["hooks"][event]
    if len(groups[group]["hooks"]) > 1:
        editor.delete(("hooks", event, group, "hooks", index))
    else:
        editor.delete(("hooks", event, group) if len(groups) > 1 else ("hooks", event))
