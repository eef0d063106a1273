"""Listing, adding and switching hooks: a team's shared ones or, under `sandboxer ui`, a project's."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from fastapi import APIRouter

from sandboxer.dialects.changes import add_hook, remove_hook, switch_hook
from sandboxer.hooks import Hook
from sandboxer.server.access import Admin, TheTeam, Viewer
from sandboxer.server.errors import Refusal
from sandboxer.server.routes.policy import own_project
from sandboxer.server.team import Team
from sandboxer.service.hookbook import lyna_entry, read_project, sentence, type_of
from sandboxer.sources.files import LYNA_FILE
from sandboxer.store.switches import SHARED_HOOKS
from sandboxer.store.tokens import Token
from sandboxer.team.wire import HookList, HookSwitch, HookView, NewHook

router = APIRouter(prefix="/api", tags=["hooks"])


@contextmanager
def _as_project(document: str | None) -> Iterator[Path]:
    """The shared hooks are one Lyna file, which is kept in the database."""
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, LYNA_FILE)).parent.mkdir()
        file.write_text(document or '{"hooks": []}\n', encoding="utf-8")
        yield Path(folder)


def _listed(root: Path) -> HookList:
    hooks, problems = read_project(root)
    views = [
        HookView(
            id=hook.key,
            event=hook.event,
            type=type_of(hook),
            command=hook.label,
            matcher=hook.matcher,
            timeout=hook.timeout,
            description=hook.description,
            enabled=hook.enabled,
            dialect=hook.dialect,
            file=str(hook.file.relative_to(root)),
            editable=hook.dialect in ("lyna", "claude"),
        )
        for hook in hooks
    ]
    return HookList(hooks=views, problems=[sentence(it).replace(f"{root}/", "") for it in problems])


@router.get("/hooks")
def hooks(team: TheTeam, _: Viewer, project: str | None = None) -> HookList:
    if not team.is_team:
        return _listed(own_project(team, project))
    with _as_project(team.dispatcher.services.configuration().switches.get(SHARED_HOOKS)) as root:
        return _listed(root)


def _edit(
    team: Team, token: Token, project: str | None, action: str, edit: Callable[[Path], str]
) -> HookList:
    """`edit` changes a project's files, and says what it changed."""
    if not team.is_team:
        edit(own_project(team, project))
        return hooks(team, token, project)
    said = []

    def edited(document: str | None) -> str:
        with _as_project(document) as root:
            said.append(edit(root))
            return (root / LYNA_FILE).read_text(encoding="utf-8")

    team.store.switches.change(SHARED_HOOKS, edited)
    team.record(token, f"hook {action}", said[-1])
    return hooks(team, token)


def _on_hook(hook_id: str, change: Callable[[Hook], None]) -> Callable[[Path], str]:
    def edit(root: Path) -> str:
        found = [hook for hook in read_project(root)[0] if hook.key == hook_id]
        if len(found) != 1:
            raise Refusal(
                404, "There is no such hook. It may have been changed meanwhile.", "List them again."
            )
        change(found[0])
        return f"{found[0].event}: {found[0].label}"

    return edit


@router.post("/hooks")
def add(team: TheTeam, token: Admin, body: NewHook, project: str | None = None) -> HookList:
    entry = lyna_entry(body.event, body.type, body.command, body.matcher, body.timeout, body.description)

    def edit(root: Path) -> str:
        add_hook(root / LYNA_FILE, entry)
        return f"{entry['event']}: {body.command}"

    return _edit(team, token, project, "add", edit)


@router.patch("/hooks/{hook_id}")
def switch(
    team: TheTeam, token: Admin, hook_id: str, body: HookSwitch, project: str | None = None
) -> HookList:
    edit = _on_hook(hook_id, lambda hook: switch_hook(hook, body.enabled))
    return _edit(team, token, project, "enable" if body.enabled else "disable", edit)


@router.delete("/hooks/{hook_id}")
def remove(team: TheTeam, token: Admin, hook_id: str, project: str | None = None) -> HookList:
    return _edit(team, token, project, "remove", _on_hook(hook_id, remove_hook))
