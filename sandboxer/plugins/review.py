"""Everything that a user should know of a plugin before they install it."""

from dataclasses import dataclass, replace
from typing import Literal

from sandboxer.hooks import Hook, Problem
from sandboxer.plugins.code import Code
from sandboxer.plugins.fetch.locations import describe
from sandboxer.plugins.options import Option
from sandboxer.plugins.parts import Part, uncontained_parts
from sandboxer.plugins.registry import Plugin
from sandboxer.plugins.requirements import declared_dependencies
from sandboxer.store.plugins import PluginRow

Status = Literal["not installed", "enabled", "disabled", "installed in another version"]


@dataclass(frozen=True, slots=True)
class HookReview:
    dialect: str
    event: str
    matcher: str | None
    condition: str | None
    type: str
    command: str
    args: tuple[str, ...] | None
    timeout: float | None
    enabled: bool
    background: bool
    settings: tuple[str, ...]
    """The entry's other fields that bear on what runs."""
    launches: tuple[str, ...]
    """The plugin's files that the command names."""
    scripts: tuple[str, ...]
    """Those, then the code that they name."""


@dataclass(frozen=True, slots=True)
class Requirement:
    kind: Literal["program", "variable", "folder", "plugin", "npm", "python"]
    name: str
    file: str | None = None


@dataclass(frozen=True, slots=True)
class OptionReview(Option):
    is_set: bool = False
    value: str | None = None
    """Never that of a sensitive option."""


@dataclass(frozen=True)
class Review:
    name: str
    version: str | None
    author: str | None
    description: str | None
    source: str
    fetched: str | None
    digest: str
    status: Status
    system: bool
    files: int
    bytes: int
    hooks: list[HookReview]
    reads_transcript: bool
    requirements: list[Requirement]
    dependencies_installed: bool
    options: list[OptionReview]
    not_contained: list[Part]
    problems: list[str]


def review_of(plugin: Plugin, installed: PluginRow | None) -> Review:
    contents, record = plugin.contents, plugin.record
    code = Code(plugin.root, record.files)
    problems = [
        *(problem for file in contents.dialects.values() for problem in file.problems),
        *plugin.problems,
    ]
    faults = [fault for hook in contents.hooks for fault in code.faults(hook)]
    return Review(
        name=plugin.name,
        version=record.version,
        author=_author(contents.field("author")),
        description=str(contents.field("description") or "") or None,
        source=describe(record.origin),
        fetched=record.fetched,
        digest=plugin.digest,
        status=_status(plugin, installed),
        system=bool(installed and installed.system),
        files=len(record.files),
        bytes=sum(file.size for file in record.files.values()),
        hooks=[_hook(hook, code) for hook in contents.hooks],
        reads_transcript=record.reads_transcript,
        requirements=_requirements(plugin, code),
        dependencies_installed=bool(record.dependencies),
        options=[_option(plugin, option) for option in contents.options.values()],
        not_contained=uncontained_parts(contents, record.files),
        problems=list(
            dict.fromkeys([*(_told(problem, plugin) for problem in problems), *faults, *record.notes])
        ),
    )


def _status(plugin: Plugin, installed: PluginRow | None) -> Status:
    if not installed:
        return "not installed"
    if installed.digest != plugin.digest:
        return "installed in another version"
    return "enabled" if installed.enabled else "disabled"


def _author(author: object) -> str | None:
    if isinstance(author, dict):
        return ", ".join(str(author[key]) for key in ("name", "email", "url") if author.get(key)) or None
    return str(author) if author else None


def _hook(hook: Hook, code: Code) -> HookReview:
    fields, launches = hook.fields, code.launched(hook)
    return HookReview(
        hook.dialect,
        hook.native_event or hook.event,
        hook.matcher,
        str(fields["if"]) if fields.get("if") else None,
        hook.kind,
        hook.command,
        hook.args,
        hook.timeout,
        hook.enabled,
        hook.background,
        tuple(
            f"{key}: {fields[key]}" for key in ("shell", "cwd", "env", "headers", "input") if fields.get(key)
        ),
        tuple(launches),
        tuple(code.reached(launches)),
    )


def _requirements(plugin: Plugin, code: Code) -> list[Requirement]:
    hooks, others = plugin.contents.hooks, plugin.contents.field("dependencies")
    plugins = (
        [item.get("name") if isinstance(item, dict) else item for item in others]
        if isinstance(others, list)
        else []
    )
    return [
        *(Requirement("program", name) for name in code.programs(hooks)),
        *(Requirement("variable", name) for name in code.credentials(hooks)),
        *[Requirement("folder", "~/.claude/projects")] * code.looks_for_conversations(hooks),
        *(Requirement("plugin", str(name)) for name in plugins),
        *(
            Requirement(found.kind, name, found.file)
            for found in declared_dependencies(plugin)
            for name in found.packages
        ),
    ]


def _option(plugin: Plugin, option: Option) -> OptionReview:
    value, sensitive = plugin.options.get(option.key), plugin.is_sensitive(option.key)
    review = OptionReview(**{name: getattr(option, name) for name in Option.__dataclass_fields__})
    if sensitive:
        return replace(review, sensitive=True, default=None, is_set=value is not None)
    return replace(review, is_set=value is not None, value=value)


def _told(problem: Problem, plugin: Plugin) -> str:
    text = str(problem).replace(f"{plugin.root}/", "").removeprefix(f"{plugin.root}: ")
    return f"{text} Fix: {problem.fix}" if problem.fix else text
