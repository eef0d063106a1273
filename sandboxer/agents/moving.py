"""Taking over the hooks in an agent's settings, and giving them back.

A hook is written to its new file before it leaves the old one. While it is in both, only the agent runs it.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from sandboxer.agents.editors import Editor, edit, handlers, remove_handler
from sandboxer.agents.native import is_switched_off, native_files, table
from sandboxer.agents.record import Connection, Move, MovedHook, Record
from sandboxer.documents import read_bytes, write_atomically
from sandboxer.errors import InputError
from sandboxer.hooks import Hook
from sandboxer.sources.files import HookPath, is_wiring, moved_hooks_folder, read_own_file

_SUFFIXES = {"settings.local.json": ".local", "config.toml": ".config"}
_IGNORED = b"*.local.json\n.gitignore\n"


@dataclass(frozen=True, slots=True)
class HostFile:
    """A file whose command hooks the agent runs on the host."""

    path: Path
    project: Path | None
    hooks: list[Hook]
    movable: list[Hook]


def host_files(connection: Connection, project: Path | None) -> Iterator[HostFile]:
    users = native_files(connection, None)
    for path in dict.fromkeys(native_files(connection, project)):
        found = read_own_file(HookPath(connection.agent.name, path)).hooks
        hooks = [hook for hook in found if hook.kind == "command" and hook.enabled and not is_wiring(hook)]
        hooks = [hook for hook in hooks if not is_switched_off(connection, project, hook)]
        places = {("hooks", event, group, "hooks", index) for event, group, index, _ in handlers(table(path))}
        movable = [
            hook for hook in hooks if hook.event in connection.agent.events and hook.location in places
        ]
        if hooks:
            yield HostFile(path, None if path in users else project, hooks, movable)


def target_of(connection: Connection, file: HostFile) -> Path:
    name = f"{connection.agent.name}{_SUFFIXES.get(file.path.name, '')}.json"
    return moved_hooks_folder(file.project, connection.settings) / name


def _listed(editor: Editor) -> Iterator[tuple[MovedHook, int, int]]:
    """Last first, so that removing one does not shift the next."""
    data = editor.data
    for event, group, index, handler in reversed(list(handlers(data))):
        shared = {key: value for key, value in data["hooks"][event][group].items() if key != "hooks"}
        yield MovedHook(event=event, group=shared, handler=handler), group, index


def _hooks_in(editor: Editor) -> list[MovedHook]:
    return [hook for hook, _, _ in _listed(editor)][::-1]


def _add(editor: Editor, hooks: list[MovedHook]) -> None:
    present = _hooks_in(editor)
    for hook in hooks:
        if hook not in present:
            editor.append(("hooks", hook.event), {**hook.group, "hooks": [hook.handler]})


def _remove(editor: Editor, hooks: list[MovedHook]) -> None:
    for hook, group, index in _listed(editor):
        if hook in hooks:
            remove_handler(editor, hook.event, group, index)


def take_over(connection: Connection, record: Record, file: HostFile) -> None:
    target, wanted = target_of(connection, file), {hook.location for hook in file.movable}
    for path in (file.path, target) if file.project else ():
        if file.project and not path.resolve().is_relative_to(file.project):
            raise InputError(f"{path} leads out of the project.", "Replace the link with a copy.")
    with edit(file.path) as editor:
        listed = _listed(editor)
        hooks = [
            hook for hook, group, index in listed if ("hooks", hook.event, group, "hooks", index) in wanted
        ]
    move = Move(source=file.path, target=target, hooks=hooks[::-1], before=read_bytes(file.path))
    record.moves.append(move)
    connection.save(record)
    if ".local" in target.name and not (ignore := target.with_name(".gitignore")).exists():
        write_atomically(ignore, _IGNORED)
    with edit(target) as editor:
        _add(editor, move.hooks)
    with edit(file.path) as editor:
        _remove(editor, move.hooks)
    move.after = read_bytes(file.path)
    connection.save(record)


def give_back(move: Move) -> bool:
    """Returns whether hooks stay behind: one that was added or edited since has never run on the host."""
    if not move.source.parent.parent.is_dir():
        return False
    hooks = move.hooks
    if move.target.exists():
        with edit(move.target) as editor:
            present = _hooks_in(editor)
        hooks = [hook for hook in hooks if hook in present]
    if hooks == move.hooks and move.source.exists() and read_bytes(move.source) == move.after:
        write_atomically(move.source, move.before)
    else:
        with edit(move.source) as editor:
            _add(editor, hooks)
    if not move.target.exists():
        return False
    with edit(move.target) as editor:
        _remove(editor, hooks)
    if editor.data not in ({}, {"hooks": {}}):
        return True
    _delete(move.target)
    return False


def _delete(target: Path) -> None:
    target.unlink()
    ignore = target.with_name(".gitignore")
    if ignore.is_file() and read_bytes(ignore) == _IGNORED and not any(target.parent.glob("*.local.json")):
        ignore.unlink()
    with suppress(OSError):
        target.parent.rmdir()
        if target.parent.parent.name == ".sandboxer":
            target.parent.parent.rmdir()
