"""The answer filter. Approvals, rewrites and variables make the agent act on the host; they need grants."""

import os
from typing import Any

from sandboxer.hooks import Reply
from sandboxer.outcome import Notice
from sandboxer.policy.commands import allow_command
from sandboxer.policy.model import Answer, Layer

MAX_TEXT = 10_000

_FREE_EXTRAS = ("sessionTitle", "reloadSkills", "watchPaths")
_APPROVING_EXTRAS = ("updatedPermissions", "retry", "action", "content", "classifierContext")


def filter_reply(reply: Reply, source: str, granted: tuple[Answer, ...], project: str) -> list[Notice]:
    """Take out of a reply what its source may not say, and return notices of that."""
    refused: dict[str, Answer] = {}

    def refuses(name: str, grant: Answer) -> bool:
        if grant not in granted:
            refused[name] = grant
        return grant not in granted

    if reply.updated_input is not None and refuses("updatedInput", "rewrite"):
        reply.updated_input = None
    # An approval of a rewritten input is no approval of the original.
    if reply.decision == "allow" and (refuses("allow", "approve") or "updatedInput" in refused):
        refused.setdefault("allow", "rewrite")
        reply.decision, reply.reason = "proceed", reply.reason if reply.stop else None
    if reply.updated_output is not None and refuses("updatedToolOutput", "rewrite"):
        reply.updated_output = None
    if reply.env and refuses("env", "env"):
        reply.env = {}
    for key, value in list(reply.extra.items()):
        if (grant := _grant_for(key, value)) and refuses(key, grant):
            del reply.extra[key]
    _keep_watches_in(project, reply)

    notices = []
    if reply.dropped:
        names = ", ".join(name[:60] for name in reply.dropped[:10])
        notices.append(
            Notice(source=source, text=f"Parts of a reply have no effect here, and were dropped: {names}.")
        )
    if refused:
        reply.dropped += refused
        fix = allow_command(source, Layer(answers=tuple(dict.fromkeys(refused.values()))))
        notices.append(
            Notice(source=source, text=f"Answers with no grant were dropped: {', '.join(refused)}.", fix=fix)
        )
    return notices + cap_texts(reply, source)


def _grant_for(key: str, value: Any) -> Answer | None:
    if key in _FREE_EXTRAS or (key == "action" and value in ("decline", "cancel")):
        return None
    return "approve" if key in _APPROVING_EXTRAS else "rewrite"


def _keep_watches_in(project: str, reply: Reply) -> None:
    if paths := reply.extra.get("watchPaths"):
        inside = [
            path
            for path in paths
            if isinstance(path, str) and os.path.normpath(path).startswith(f"{project}/")
        ]
        reply.extra["watchPaths"] = inside
        if inside != paths:
            reply.dropped.append("watchPaths outside the project")


def cap_texts(reply: Reply, source: str) -> list[Notice]:
    notices = []

    def capped(text: str, what: str) -> str:
        if len(text) > MAX_TEXT:
            said = f"{what} of {len(text):,} characters was cut to the limit of {MAX_TEXT:,}."
            notices.append(Notice(source=source, text=said))
        return text[:MAX_TEXT]

    reply.instructions = [capped(text, "An instruction") for text in reply.instructions]
    reply.messages = [capped(text, "A message") for text in reply.messages]
    reply.reason = reply.reason and capped(reply.reason, "A reason")
    return notices
