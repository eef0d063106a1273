"""Taking over an agent's plugin: sandboxer installs it, and the agent gets a copy without command hooks.

The agent's own copy is switched off last, in one step. Until then it runs the hooks, and sandboxer does not.
"""

import glob
import hashlib
import json
import os
from contextlib import suppress
from dataclasses import asdict, replace
from itertools import count
from pathlib import Path

from sandboxer.agents.editors import Editor, edit
from sandboxer.agents.native import MARKETPLACE, NativePlugin, is_switched_off, table
from sandboxer.agents.profiles import CLAUDE, CODEX, GEMINI
from sandboxer.agents.record import Connection, Record, TakenPlugin
from sandboxer.agents.skills import StandIns
from sandboxer.agents.stripping import copy_without_commands, strip_front_matter, without_commands
from sandboxer.dialects.syntax import member
from sandboxer.documents import write_atomically
from sandboxer.errors import InputError
from sandboxer.folders import remove_tree
from sandboxer.plugins.contents import read_contents
from sandboxer.plugins.installer import Installer, checked_name
from sandboxer.plugins.record import Origin
from sandboxer.plugins.registry import Plugin
from sandboxer.plugins.tree import digest_of
from sandboxer.sources.files import handler_key

_INSTALL_NOTE = ".gemini-extension-install.json"
_KEPT = ".kept-"


def why_not(connection: Connection, plugin: NativePlugin) -> str | None:
    """What keeps a plugin from being taken over."""
    if not plugin.everywhere:
        return "it is not enabled for all projects, as sandboxer's plugins are"
    commands = (hook for hook in plugin.hooks if hook.kind == "command")
    if hook := next((hook for hook in commands if hook.event not in connection.agent.events), None):
        return f"its {hook.native_event} hook can't be handed over"
    if hook := next((hook for hook in plugin.hooks if is_switched_off(connection, None, hook, plugin)), None):
        return f"its {hook.native_event} hook is switched off, and sandboxer would run it"
    return None


def _copy_folder(connection: Connection, taken: TakenPlugin) -> Path:
    if connection.agent is CODEX:
        name = taken.id.partition("@")[0]
        return connection.file.parent / "plugins/cache" / MARKETPLACE / name / "local"
    if connection.agent is GEMINI:
        return connection.file.parent / "extensions" / taken.id
    return connection.folder / "marketplace" / taken.name


def _set_aside(connection: Connection, taken: TakenPlugin) -> Path:
    """Gemini CLI knows an extension by its folder, so the copy must stand where the original stood."""
    return connection.file.parent / "sandboxer-originals" / taken.id


def _keep(folder: Path, original: Path) -> None:
    """An extension's folder may hold the user's own work, so one that is in the way is never deleted."""
    places = (original.with_name(f"{original.name}{_KEPT}{number}") for number in count(1))
    folder.rename(next(place for place in places if not os.path.lexists(place)))


def kept_folders(connection: Connection, taken: TakenPlugin) -> list[Path]:
    """The versions of an extension that were in the way of another."""
    return sorted(_set_aside(connection, taken).parent.glob(f"{glob.escape(taken.id)}{_KEPT}*"))


def _stamp(folder: Path) -> str:
    files = (path for path in sorted(folder.rglob("*")) if not path.is_dir() and path.suffix != ".pyc")
    listing = [(str(it.relative_to(folder)), it.lstat().st_size, it.lstat().st_mtime_ns) for it in files]
    return hashlib.sha256(ascii(listing).encode()).hexdigest()


def _copy_id(taken: TakenPlugin) -> str:
    return f"{taken.id.partition('@')[0]}@{MARKETPLACE}"


def take_over(
    connection: Connection, record: Record, installer: Installer, native: NativePlugin
) -> TakenPlugin:
    name = checked_name(native.name)
    if any(it.name == name and it.id != native.id for it in record.plugins):
        raise InputError(f"Another plugin named {name} has been taken over.")
    draft = connection.folder / "draft"
    if connection.agent is not CLAUDE:  # A folder can be renamed only within its file system.
        draft = connection.file.parent / ".sandboxer-draft"
    try:
        remove_tree(draft)
        draft.parent.mkdir(exist_ok=True)
        # The other agents run no hooks from front matter.
        stand_ins = StandIns(record.launcher, name) if connection.agent is CLAUDE else None
        left_out = copy_without_commands(native.root, draft.resolve(), stand_ins)
        (draft / _INSTALL_NOTE).unlink(missing_ok=True)  # Or Gemini's update would bring the hooks back.
        with installer.staged(Origin(str(native.root)), name) as staged:
            plugin = _as_the_agent_has_it(connection, installer, staged, native)
            present = _is_installed(installer, plugin, native)
            taken = next((it for it in record.plugins if it.id == native.id), None)
            if not taken:
                record.plugins.append(taken := TakenPlugin(id=native.id, name=name, installed=not present))
            taken.left_out, taken.copy_stamp = left_out if stand_ins else [], _stamp(draft)
            connection.save(record)
            if not present:
                installer.install(plugin, None)
        _register(connection, taken, native, draft)
        if connection.agent is GEMINI:
            _follow(installer, name, _copy_folder(connection, taken), _set_aside(connection, taken))
    finally:
        remove_tree(draft)
    return taken


def renew_copies(connection: Connection, record: Record) -> None:
    """Their skills call sandboxer by its path, which may have changed."""
    for taken in record.plugins if connection.agent is CLAUDE else ():
        stand_ins = StandIns(record.launcher, taken.name, renewing=True)
        strip_front_matter(_copy_folder(connection, taken), stand_ins)


def _follow(installer: Installer, name: str, old: Path, new: Path) -> None:
    """A plugin's source moves with the original. An update from the copy would drop every hook."""
    row = installer.plugins.table.find(name)
    if row and row.record["origin"]["location"] == str(old.resolve()):
        origin = asdict(Origin(str(new.resolve())))
        installer.edit(name, lambda row: replace(row, record={**row.record, "origin": origin}))


def _as_the_agent_has_it(
    connection: Connection, installer: Installer, plugin: Plugin, native: NativePlugin
) -> Plugin:
    """With its marketplace's entry, which may declare hooks, and the options that the user gave it."""
    if entry := native.entry:
        digest = digest_of(plugin.record.files, entry.definition)
        plugin = Plugin(
            plugin.name, digest, replace(plugin.record, entry=entry), read_contents(plugin.root, entry)
        )
    given = table(connection.file, "pluginConfigs", native.id, "options")
    options = {
        key: value if isinstance(value, str) else json.dumps(value)
        for key, value in given.items()
        if key in plugin.contents.options
    }
    return installer.with_options(plugin, options)


def _is_installed(installer: Installer, plugin: Plugin, native: NativePlugin) -> bool:
    if not (row := installer.plugins.table.find(plugin.name)):
        return False
    installed = installer.plugins.load(row)
    ours = {it.relay or handler_key(it) for it in (*installed.contents.hooks, *installed.relayed_hooks)}
    needed = {it.relay or handler_key(it) for it in (*native.hooks, *plugin.relayed_hooks)}
    if not row.enabled or not needed <= ours:
        state = "with other hooks" if row.enabled else "and is disabled"
        raise InputError(
            f"A plugin named {row.name} is installed in sandboxer {state}.",
            f"sandboxer plugin {'remove' if row.enabled else 'enable'} {row.name}",
        )
    return True


def _register(connection: Connection, taken: TakenPlugin, native: NativePlugin, draft: Path) -> None:
    copy = _copy_folder(connection, taken)
    copy.parent.mkdir(parents=True, exist_ok=True)
    if connection.agent is GEMINI:
        original = _set_aside(connection, taken)
        original.parent.mkdir(exist_ok=True)
        if os.path.lexists(original):
            _keep(original, original)
        copy.rename(original)
        draft.rename(copy)
        return
    remove_tree(copy)
    draft.rename(copy)
    if connection.agent is CODEX:
        with edit(connection.file.with_name("config.toml")) as editor:
            editor.set(("plugins", _copy_id(taken)), {**editor.data["plugins"][taken.id], "enabled": True})
            editor.set(("plugins", taken.id, "enabled"), False)
        return
    entry = {
        **(native.entry.fields if native.entry else {}),
        "name": native.name,
        "source": f"./{taken.name}",
    }
    if "hooks" in entry:
        entry["hooks"] = without_commands(entry["hooks"])
    _list_in_marketplace(copy.parent, taken, entry)
    with edit(connection.file) as editor:
        source = {"source": "directory", "path": str(copy.parent)}
        editor.set(("extraKnownMarketplaces", MARKETPLACE), {"source": source})
        if options := member(editor.data, "pluginConfigs", taken.id):
            editor.set(("pluginConfigs", _copy_id(taken)), options)
        editor.set(("enabledPlugins", taken.id), False)
        editor.set(("enabledPlugins", _copy_id(taken)), True)


def _list_in_marketplace(folder: Path, taken: TakenPlugin, entry: dict[str, object]) -> None:
    path = folder / ".claude-plugin/marketplace.json"
    others = [it for it in table(path).get("plugins", ()) if it["name"].lower() != taken.name]
    document = {"name": MARKETPLACE, "owner": {"name": MARKETPLACE}, "plugins": [*others, entry]}
    write_atomically(path, json.dumps(document, indent=2).encode())


def _drop(editor: Editor, section: str, key: str) -> None:
    if member(editor.data, section, key) is not None:
        editor.delete((section, key) if len(editor.data[section]) > 1 else (section,))


def give_back(connection: Connection, installer: Installer, taken: TakenPlugin) -> None:
    """The original is left as enabled or disabled as the user has left the copy."""
    copy, copy_id = _copy_folder(connection, taken), _copy_id(taken)
    if connection.agent is GEMINI:
        _restore_extension(copy, _set_aside(connection, taken), taken.copy_stamp)
        _follow(installer, taken.name, _set_aside(connection, taken), copy)
        return
    if connection.agent is CODEX:
        with edit(connection.file.with_name("config.toml")) as editor:
            if member(editor.data, "plugins", copy_id, "enabled") and taken.id in editor.data["plugins"]:
                editor.set(("plugins", taken.id, "enabled"), True)
            _drop(editor, "plugins", copy_id)
        remove_tree(copy.parent)
        _remove_if_empty(copy.parent.parent)
        return
    with edit(connection.file) as editor:
        if member(editor.data, "enabledPlugins", copy_id) and taken.id in editor.data["enabledPlugins"]:
            editor.set(("enabledPlugins", taken.id), True)
        _drop(editor, "enabledPlugins", copy_id)
        _drop(editor, "pluginConfigs", copy_id)
    with edit(connection.file.parent / "plugins/installed_plugins.json") as editor:
        if member(editor.data, "plugins", copy_id):
            editor.delete(("plugins", copy_id))
    remove_tree(copy)


def _restore_extension(copy: Path, original: Path, stamp: str) -> None:
    if os.path.lexists(original) and (copy / _INSTALL_NOTE).exists():  # The user has installed it afresh.
        _keep(original, original)
    elif os.path.lexists(original):
        if os.path.lexists(copy) and _stamp(copy) != stamp:
            _keep(copy, original)
        remove_tree(copy)
        original.rename(copy)
    _remove_if_empty(original.parent)


def forget_marketplace(connection: Connection) -> None:
    if connection.agent is CLAUDE and (connection.folder / "marketplace").exists():
        with edit(connection.file) as editor:
            _drop(editor, "extraKnownMarketplaces", MARKETPLACE)
        with edit(connection.file.parent / "plugins/known_marketplaces.json") as editor:
            if MARKETPLACE in editor.data:
                editor.delete((MARKETPLACE,))


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
