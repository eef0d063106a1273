"""Marketplaces: lists of plugins, each with its source and perhaps its own hooks."""

from dataclasses import dataclass
from pathlib import Path

from sandboxer.errors import InputError
from sandboxer.plugins.fetch.locations import github_url
from sandboxer.plugins.manifests import Entry, read_object

_FILES = {
    ".claude-plugin/marketplace.json": "claude",
    ".agents/plugins/marketplace.json": "codex",
    ".cursor-plugin/marketplace.json": "cursor",
    ".github/plugin/marketplace.json": "copilot",
    "marketplace.json": "claude",
}
_ADDRESSES = {"github": "repo", "url": "url", "git-subdir": "url", "archive": "url", "npm": "package"}
_MOST_NAMED = 30


@dataclass(frozen=True, slots=True)
class Listed:
    entry: Entry
    plugin_root: str = ""
    """The folder in which the marketplace looks for a source that is a bare name."""

    @property
    def name(self) -> str:
        return str(self.entry.fields["name"])

    @property
    def folder(self) -> str | None:
        """Its folder, if the plugin is inside the marketplace."""
        source = self.entry.fields.get("source")
        if isinstance(source, dict) and source.get("source") == "local":
            source = source.get("path")
        if not isinstance(source, str):
            return None
        return (
            source
            if source.startswith((".", "/")) or not self.plugin_root
            else f"{self.plugin_root}/{source}"
        )

    def remote_source(self) -> dict[str, str]:
        """The source's fields, with the address under `url`: for npm the registry's, or else nothing."""
        source = self.entry.fields.get("source")
        given = source.items() if isinstance(source, dict) else ()
        fields = {key: text for key, text in given if isinstance(text, str)}
        kind = fields.get("source", "")
        if kind == "command":
            fix = "Get the plugin's folder in a way that you trust, and install that."
            raise self.refusal("would run a command on this machine to find its files", fix)
        if kind not in _ADDRESSES or not (address := fields.get(_ADDRESSES[kind])):
            raise self.refusal(f"has no usable source; the kinds are a path, {', '.join(_ADDRESSES)}")
        if kind == "npm":
            address = fields.get("registry", "")
        elif kind == "github" or (kind == "git-subdir" and ":" not in address and address[0] != "/"):
            address = github_url(address)
        return fields | {"url": address}

    def refusal(self, cause: str, fix: str = "Tell the marketplace's owner.") -> InputError:
        return InputError(f"{self.entry.file}: the entry {self.name!r} {cause}.", fix)


def marketplace_root(file: Path) -> Path | None:
    """The folder of the marketplace that this is the list of, if it is one."""
    return next((file.parents[name.count("/")] for name in _FILES if file.match(name)), None)


def is_marketplace(folder: Path) -> bool:
    return any((folder / name).is_file() for name in _FILES)


def read_marketplace(root: Path) -> dict[str, Listed]:
    """Entries by name in lower case, former names included. Of two lists the first counts."""
    listed: dict[str, Listed] = {}
    for file, dialect in _FILES.items():
        if (document := read_object(root, file)) is None:
            continue
        if not isinstance(entries := document.get("plugins"), list):
            raise InputError(f'{root / file} has no "plugins" list.')
        metadata, renames = document.get("metadata"), document.get("renames")
        plugin_root = str(metadata.get("pluginRoot") or "") if isinstance(metadata, dict) else ""
        for fields in entries:
            if isinstance(fields, dict) and isinstance(fields.get("name"), str):
                listed.setdefault(fields["name"].lower(), Listed(Entry(dialect, file, fields), plugin_root))
        for old, new in renames.items() if isinstance(renames, dict) else ():
            if current := listed.get(str(new).lower()):
                listed.setdefault(old.lower(), current)
    return listed


def choose_entry(listed: dict[str, Listed], name: str | None, label: str) -> Listed:
    names = sorted({found.name for found in listed.values()})
    if name is None and len(names) == 1:
        name = names[0]
    if name and name.lower() in listed:
        return listed[name.lower()]
    if not names:
        raise InputError(
            f"{label} has no marketplace.json that lists a plugin.", "Leave out the entry's name."
        )
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    raise InputError(
        f"The marketplace {label} " + (f"has no entry {name!r}." if name else "lists several plugins."),
        f"Choose one with --entry: {', '.join(names[:_MOST_NAMED])}{more}.",
    )
