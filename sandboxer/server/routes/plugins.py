"""Installed plugins. The server fetches none: an administrator's client sends the copy that they reviewed."""

import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from fastapi import APIRouter, Response
from pydantic import TypeAdapter, ValidationError

from sandboxer.cancellation import Cancellation
from sandboxer.dispatch import Call
from sandboxer.errors import InputError
from sandboxer.events import event_type
from sandboxer.plugins.contents import read_contents
from sandboxer.plugins.fetch.locations import describe, shown
from sandboxer.plugins.installer import Installer, checked_name
from sandboxer.plugins.record import Record
from sandboxer.plugins.registry import Plugin
from sandboxer.plugins.review import Review, review_of
from sandboxer.plugins.tree import digest_of
from sandboxer.rehearsal.report import Report
from sandboxer.rehearsal.samples import Sample
from sandboxer.server.access import Admin, Member, TheTeam, Viewer, require
from sandboxer.server.errors import Refusal, described_as
from sandboxer.server.plugin_files import name_of
from sandboxer.server.routes.policy import grants
from sandboxer.server.team import Team
from sandboxer.server.visits import staying
from sandboxer.service.views import GrantView
from sandboxer.sites import Site
from sandboxer.store import switches
from sandboxer.store.plugins import PluginRow
from sandboxer.store.tokens import Token
from sandboxer.team.archives import archive_name, pack, restore
from sandboxer.team.replays import moved
from sandboxer.team.wire import (
    HIDDEN,
    Configuration,
    Message,
    Missing,
    PluginChange,
    PluginUpload,
    RehearsalRequest,
)

router = APIRouter(prefix="/api", tags=["plugins"])
team_router = APIRouter(prefix="/api", tags=["plugins"])


class PluginSummary(Message):
    name: str
    version: str | None
    description: str | None
    status: Literal["enabled", "disabled", "damaged"]
    system: bool
    digest: str
    source: str
    installed_at: datetime


class PluginDetails(Message):
    review: Review
    grants: list[GrantView]


def _installer(team: Team) -> Installer:
    if team.is_team:
        team.plugin_files.settle()
    return Installer(team.store, team.settings)


def _row(installer: Installer, name: str) -> PluginRow:
    try:
        return installer.plugins.table.get(name)
    except InputError as error:
        raise Refusal(404, error.message, error.fix) from error


def _summary(installer: Installer, row: PluginRow) -> PluginSummary:
    record, description = Record.of(row), None
    status: Literal["enabled", "disabled", "damaged"] = "enabled" if row.enabled else "disabled"
    try:
        description = str(installer.plugins.load(row).contents.field("description") or "") or None
    except InputError:
        status = "damaged"
    return PluginSummary(
        name=row.name,
        version=record.version,
        description=description,
        status=status,
        system=row.system,
        digest=row.digest,
        source=describe(record.origin),
        installed_at=datetime.fromtimestamp(row.installed_at, UTC),
    )


@router.get("/plugins")
def plugins(team: TheTeam, _: Viewer) -> list[PluginSummary]:
    installer = _installer(team)
    return [_summary(installer, row) for row in installer.plugins.table.all()]


@router.get("/plugins/{name}")
def plugin(team: TheTeam, token: Viewer, name: str) -> PluginDetails:
    installer = _installer(team)
    row = _row(installer, name)
    review = review_of(installer.plugins.load(row), row)
    return PluginDetails(review=review, grants=grants(team, token, row.name))


@router.patch("/plugins/{name}")
def change_plugin(team: TheTeam, token: Admin, name: str, body: PluginChange) -> PluginSummary:
    """Enable or disable a plugin, or set its options."""
    installer = _installer(team)

    def changed(row: PluginRow) -> PluginRow:
        if body.record:
            given = _record(body.record, row)
            kept = replace(
                Record.of(row), origin=given.origin, options=given.options, sensitive=given.sensitive
            )
            row = replace(row, record=kept.as_json())
        return replace(row, **body.model_dump(include={"enabled", "system"}, exclude_none=True))

    before = _row(installer, name)
    installer.edit(name, changed)
    row = _row(installer, name)
    if row.enabled != before.enabled:
        team.record(token, "plugin enable" if row.enabled else "plugin disable", row.name)
    if (row.system, row.record) != (before.system, before.record):
        team.record(token, "plugin configure", row.name)
    return _summary(installer, row)


@router.delete("/plugins/{name}")
def remove_plugin(team: TheTeam, token: Admin, name: str) -> None:
    """With its grants and its private data."""
    installer = _installer(team)
    row = _row(installer, name)
    installer.remove(row.name)
    team.plugin_files.forget(row)
    team.record(token, "plugin remove", row.name)


def _record(fields: dict[str, Any], old: PluginRow | None) -> Record:
    """A client has never seen the sensitive options, nor the credentials in the origin."""
    try:
        record = TypeAdapter(Record).validate_python(fields | {"files": {}})
    except ValidationError as error:
        raise InputError("The plugin's record can't be read.", "Upgrade sandboxer.") from error
    held = old.record["options"] if old else {}
    options = {key: held.get(key, "") if value == HIDDEN else value for key, value in record.options.items()}
    origin = replace(record.origin, location=shown(record.origin.location))
    return replace(record, options=options, origin=origin)


@contextmanager
def _staged(
    team: Team, token: Token, name: str, upload: PluginUpload, old: PluginRow | None
) -> Iterator[Plugin]:
    with tempfile.TemporaryDirectory(dir=team.store.home) as scratch:
        root, given = Path(scratch, "plugin"), _record(upload.record, old)
        record = replace(given, dependencies=(), folder="", files=restore(upload.archive, root))
        if digest_of(record.files, record.entry and record.entry.definition) != upload.digest:
            raise InputError(f"The files that arrived are not those of {name} that were reviewed.")
        staged = Plugin(name, upload.digest, record, read_contents(root, record.entry))
        if given.dependencies:
            require(token, "admin")  # It reaches the package registries.
            call = Call(None, replace(team.settings, offered={}), member_site=Site(None, "", token.name))
            staged = team.service.with_packages(call, staged)
        yield staged


def _to_rehearse(team: Team, token: Token, body: RehearsalRequest) -> AbstractContextManager[Plugin]:
    if body.upload:
        return _staged(team, token, checked_name(body.name), body.upload, None)
    installer = _installer(team)
    row = _row(installer, body.name)
    found = installer.plugins.load(row)
    if body.options not in (None, _without_secrets(row).record["options"]):
        require(token, "admin", unlimited=True)  # One option may steer the plugin to tell another.
        options = _record(row.record | {"options": body.options}, row).options
        found = replace(found, record=replace(found.record, options=options))
    return nullcontext(found)


@team_router.post("/rehearsals", responses={409: {"model": Missing}})
def rehearsal(team: TheTeam, token: Member, body: RehearsalRequest) -> Report:
    """Rehearse a plugin, with no network, on a throw-away copy of the caller's workspace."""
    with staying(team, token, body, Cancellation()) as stay, _to_rehearse(team, token, body) as chosen:
        site = stay.call.site
        if not site.root:
            raise InputError("A team server rehearses only in a project.", "Name one with --project.")
        # Samples are made from the copy's own paths, so it is mounted at those.
        call = replace(stay.call, member_site=replace(site, shown_top=site.top), observer=None)
        given = body.given and [
            Sample(event_type(it.event).name, moved(it.payload, site.shown_top, site.top))
            for it in body.given
        ]
        try:
            report = team.service.rehearse(call, chosen, given, body.only, body.agent)
        finally:
            team.dispatcher.close_site(call.site)
    return Report.model_validate(moved(report.model_dump(), site.top, site.shown_top))


@team_router.put("/plugins/{name}")
def install_plugin(team: TheTeam, token: Admin, name: str, body: PluginUpload) -> None:
    """Install or update a plugin. If its record names dependencies, they are installed in a sandbox."""
    installer, name = _installer(team), checked_name(name)
    old = installer.plugins.table.find(name)
    if (old and old.installed_at) != body.replacing:
        raise InputError(f"Another command changed {name} meanwhile.", "Run this one again.")
    with _staged(team, token, name, body, old) as staged:
        # First, so that no replica learns of a plugin whose files it can't get.
        team.plugin_files.archives.add(
            archive_name(staged.digest, staged.record.dependencies), pack(staged.root)
        )
        installer.install(staged, old, system=body.system, keep_grants=body.keep_grants)
    team.plugin_files.forget(old)
    detail = (
        f"{name} {body.digest[:12]} from {describe(staged.record.origin)}"
        + ", with its grants" * body.keep_grants
    )
    team.record(token, "plugin update" if old else "plugin install", detail)


@team_router.get("/plugins/{name}/archive", **described_as("application/gzip"))
def plugin_archive(team: TheTeam, _: Viewer, name: str) -> Response:
    """The installed copy, as a tar.gz file."""
    if not (archive := team.plugin_files.archives.get(name_of(_row(_installer(team), name)))):
        raise InputError(f"The server has no sound copy of {name}.", f"sandboxer plugin update {name}")
    return Response(archive, media_type="application/gzip")


@team_router.get("/configuration")
def configuration(team: TheTeam, _: Viewer) -> Configuration:
    """What a client needs to know which hooks there are."""
    now = team.plugin_files.settle()
    rows = [_without_secrets(row) for row in team.dispatcher.services.registry.table.all()]
    return Configuration(
        revision=now.revision, plugins=rows, shared_hooks=now.switches.get(switches.SHARED_HOOKS)
    )


def _without_secrets(row: PluginRow) -> PluginRow:
    record = Record.of(row)
    options = {key: HIDDEN if key in record.sensitive else value for key, value in record.options.items()}
    origin = replace(record.origin, location=shown(record.origin.location))
    return replace(row, record=replace(record, options=options, origin=origin).as_json())
