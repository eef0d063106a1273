"""Adding, switching and removing hooks in Lyna and Claude files."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sandboxer.dialects import DIALECTS
from sandboxer.dialects.syntax import known_key
from sandboxer.editing import JsonEditor, edit_json
from sandboxer.errors import InputError
from sandboxer.hooks import Hook, Problem


def add_hook(file: Path, entry: dict[str, Any]) -> tuple[bool, tuple[Problem, ...]]:
    """Append to a Lyna file. Returns whether the entry was new, and any doubts about it."""
    try:
        "".join(map(str, entry.values())).encode()
    except UnicodeEncodeError as error:
        raise InputError("The hook's text is not valid UTF-8.") from error
    new = DIALECTS["lyna"].read({"hooks": [entry]}, file)
    for problem in new.problems:
        if problem.lost:
            raise InputError(problem.text, problem.fix)
    with edit_json(file) as editor:
        before = DIALECTS["lyna"].read(editor.data, file).hooks
        if twins := [hook for hook in before if _work(hook) in map(_work, new.hooks)]:
            if not any(hook.enabled for hook in twins):
                raise InputError(
                    f"{file} has that hook, disabled.", "Switch it on with `sandboxer hooks enable`."
                )
            return False, new.problems
        editor.append(() if isinstance(editor.data, list) else (_spelling(editor.data, "hooks"),), entry)
        if len(DIALECTS["lyna"].read(editor.data, file).hooks) != len(before) + 1:
            raise InputError(f"{file} can't take another hook.", f"See `sandboxer hooks check {file}`.")
    return True, new.problems


def _work(hook: Hook) -> object:
    return hook.event, hook.kind, hook.command, hook.matcher, hook.timeout


def switch_hook(hook: Hook, enabled: bool) -> None:
    with _editing(hook) as editor:
        entry = editor.get(hook.location)
        key = _spelling(entry, "enabled")
        if enabled and hook.dialect == "claude" and key in entry:
            editor.delete((*hook.location, key))  # The key is not Claude's, so leave no trace of it.
        if _reread(hook, editor).enabled != enabled:
            editor.set((*hook.location, key), enabled)


def remove_hook(hook: Hook) -> None:
    """Also removes the group and the event that it leaves empty, unless they hold something of the user's."""
    with _editing(hook) as editor:
        target = hook.location
        while len(target) > 2 and not editor.has_comments(target[:-1]):
            parent = editor.get(target[:-1])
            if len(parent) > 1 and not (isinstance(parent, dict) and parent.keys() == {"matcher", "hooks"}):
                break
            target = target[:-1]
        editor.delete(target)


@contextmanager
def _editing(hook: Hook) -> Iterator[JsonEditor]:
    if hook.dialect not in ("lyna", "claude"):
        raise InputError(f"sandboxer edits only Lyna and Claude files, not {hook.file}.", "Edit it by hand.")
    with edit_json(hook.file) as editor:
        _reread(hook, editor)
        yield editor


def _reread(hook: Hook, editor: JsonEditor) -> Hook:
    for now in DIALECTS[hook.dialect].read(editor.data, hook.file).hooks:
        if (now.location, now.event, now.label) == (hook.location, hook.event, hook.label):
            return now
    raise InputError(f"{hook.file} was changed meanwhile.", "Try again.")


def _spelling(members: object, key: str) -> str:
    return (
        next((name for name in members if known_key(name) == key), key) if isinstance(members, dict) else key
    )
