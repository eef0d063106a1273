"""What an agent runs by itself, on the host: its hook files and the plugins that are enabled in it."""

import fnmatch
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from sandboxer.agents.profiles import CLAUDE, CODEX, GEMINI
from sandboxer.agents.record import Connection
from sandboxer.dialects.syntax import member
from sandboxer.documents import read_json, read_toml
from sandboxer.errors import InputError
from sandboxer.events import fold
from sandboxer.hooks import Hook
from sandboxer.plugins.contents import Contents, read_contents
from sandboxer.plugins.fetch.marketplaces import read_marketplace
from sandboxer.plugins.manifests import Entry
from sandboxer.plugins.tree import inside
from sandboxer.sources.files import handler_key, project_files, user_files
from sandboxer.sources.source import Source
from sandboxer.stamps import Stamps

MARKETPLACE = "sandboxer"
"""The one that holds the copies without hooks."""


@dataclass(frozen=True)
class NativePlugin:
    id: str
    root: Path
    dialect: str
    everywhere: bool
    """Whether the user enabled it for all projects."""
    entry: Entry | None = None

    @property
    def name(self) -> str:
        return self.id.partition("@")[0]

    def is_copy(self, connection: Connection) -> bool:
        """Whether sandboxer made it, so that its commands only call sandboxer."""
        return self.root.is_relative_to(connection.folder.resolve())

    @cached_property
    def contents(self) -> Contents | None:
        """None if the agent can't load it either."""
        with suppress(InputError, OSError):
            return read_contents(self.root, self.entry)
        return None

    @property
    def hooks(self) -> list[Hook]:
        """Codex also runs plugins that were written for Claude Code."""
        files = self.contents.dialects if self.contents else {}
        file = files.get(self.dialect) or (files.get("claude") if self.dialect == "codex" else None)
        return [hook for hook in file.hooks if hook.enabled] if file else []


def native_files(connection: Connection, project: Path | None) -> list[Path]:
    """The user's, then the project's."""
    found = [*user_files(connection.settings), *(project_files(project) if project else ())]
    return [it.path for it in found if it.native and it.dialect == connection.agent.name]


def table(path: Path, *keys: str, stamps: Stamps | None = None) -> dict[str, Any]:
    """An object in one of the agent's files. What can't be read has no effect in the agent either."""
    if stamps:
        stamps.add(path)
    with suppress(InputError):
        value = member(read_toml(path) if path.suffix == ".toml" else read_json(path), *keys)
        return value if isinstance(value, dict) else {}
    return {}


def codex_state(connection: Connection, file: Path | str, *place: object) -> dict[str, Any]:
    """Codex keeps an entry's approval and its switch under `<file>:<event>:<group>:<index>`."""
    names = (file, file.resolve()) if isinstance(file, Path) else (file,)
    keys = {fold(":".join(map(str, (name, *place)))) for name in names}
    states = table(connection.file.with_name("config.toml"), "hooks", "state")
    return next((it for key, it in states.items() if fold(key) in keys and isinstance(it, dict)), {})


def is_switched_off(
    connection: Connection, project: Path | None, hook: Hook, plugin: NativePlugin | None = None
) -> bool:
    """Whether the user has done so in the agent, which may note that in another file than the hook's."""
    if connection.agent is CODEX and len(hook.location) == 5:
        file = f"{plugin.id}:{os.path.relpath(hook.file, plugin.root)}" if plugin else hook.file
        state = codex_state(connection, file, hook.native_event, hook.location[2], hook.location[4])
        return state.get("enabled") is False
    if connection.agent is GEMINI:
        lists = (table(file, "hooksConfig").get("disabled") for file in native_files(connection, project))
        return any(isinstance(it, list) and (hook.fields.get("name") or hook.command) in it for it in lists)
    return False


def native_plugins(
    connection: Connection, project: Path | None, stamps: Stamps | None = None
) -> list[NativePlugin]:
    find = {CLAUDE: _of_claude, CODEX: _of_codex}.get(connection.agent, _of_gemini)
    found = find(connection, project, stamps or Stamps())
    return [replace(it, root=it.root.resolve()) for it in found if os.path.isdir(it.root)]


def _folders(parent: Path, stamps: Stamps) -> list[Path]:
    stamps.add(parent)
    return sorted(it for it in parent.glob("[!.]*") if it.is_dir())


def _of_claude(connection: Connection, project: Path | None, stamps: Stamps) -> Iterator[NativePlugin]:
    folder, files = connection.file.parent, native_files(connection, project)
    users = table(connection.file, "enabledPlugins")
    enabled = {key: on for file in files for key, on in table(file, "enabledPlugins").items()}
    installed = table(folder / "plugins/installed_plugins.json", "plugins", stamps=stamps)
    markets = table(folder / "plugins/known_marketplaces.json", stamps=stamps)
    markets = table(connection.file, "extraKnownMarketplaces") | markets
    for plugin_id in (key for key, on in enabled.items() if on):
        name, _, market = plugin_id.partition("@")
        root, entry = _listed(name, markets.get(market))
        copies = installed.get(plugin_id)
        for copy in copies if isinstance(copies, list) else ():
            if member(copy, "projectPath") in (None, str(project)):
                root = root or Path(str(member(copy, "installPath")))
        if root:
            yield NativePlugin(plugin_id, root, "claude", bool(users.get(plugin_id)), entry)
    for root in _folders(folder / "skills", stamps):
        if (manifest := table(root / ".claude-plugin/plugin.json")) and enabled.get(
            plugin_id := f"{manifest.get('name')}@skills-dir", True
        ):
            yield NativePlugin(plugin_id, root, "claude", True)


def _listed(name: str, market: object) -> tuple[Path | None, Entry | None]:
    """A plugin's entry, and its folder if the marketplace is a local one, whose plugins run in place."""
    location = member(market, "installLocation") or member(market, "source", "path")
    with suppress(InputError, OSError):
        top = Path(str(location)).resolve()
        if location and (listed := read_marketplace(top).get(name.lower())):
            in_place = member(market, "source", "source") == "directory"
            return inside(top, listed.folder) if in_place and listed.folder else None, listed.entry
    return None, None


def _of_codex(connection: Connection, project: Path | None, stamps: Stamps) -> Iterator[NativePlugin]:
    folder = connection.file.parent
    for plugin_id, settings in table(folder / "config.toml", "plugins").items():
        name, _, market = plugin_id.partition("@")
        versions = _folders(folder / "plugins/cache" / market / name, stamps)
        if versions and member(settings, "enabled") is not False:
            newest = max(versions, key=lambda it: (it.name == "local", it.stat().st_mtime))
            yield NativePlugin(plugin_id, newest, "codex", True)


def _of_gemini(connection: Connection, project: Path | None, stamps: Stamps) -> Iterator[NativePlugin]:
    folder = connection.file.parent / "extensions"
    switches = table(folder / "extension-enablement.json", stamps=stamps)
    for root in _folders(folder, stamps):
        install = table(root / ".gemini-extension-install.json")
        rules = member(switches, root.name, "overrides")
        rules = [str(rule) for rule in rules] if isinstance(rules, list) else []
        place = f"{project or connection.settings.user_home}/"
        applying = [rule for rule in rules if fnmatch.fnmatchcase(place, rule.removeprefix("!"))]
        if not (applying and applying[-1].startswith("!")):
            source = Path(str(install.get("source"))) if install.get("type") == "link" else root
            yield NativePlugin(root.name, source, "gemini", not any(rule.startswith("!") for rule in rules))


def run_natively(
    connection: Connection, project: Path | None, sources: Sequence[Source], stamps: Stamps
) -> frozenset[Hook]:
    """The hooks of sandboxer's plugins that the agent runs too, since it has the same plugin."""
    plugins = {source.name: source for source in sources if source.package}
    return frozenset(
        hook
        for native in (native_plugins(connection, project, stamps) if plugins else ())
        if (source := plugins.get(native.name.lower()))
        for keys in [set(map(handler_key, native.hooks))]
        for hook in source.hooks
        if handler_key(hook) in keys and not hook.relay
    )
