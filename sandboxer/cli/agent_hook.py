"""`sandboxer hook`. Whatever goes wrong here, the agent gets an answer in its own protocol."""

import logging
import re
from dataclasses import dataclass
from typing import Annotated, Any

import typer

from sandboxer.agents import replies
from sandboxer.agents.answering import Exchange, project_of, read_events
from sandboxer.agents.context import Relay
from sandboxer.agents.profiles import AGENTS, GEMINI, Agent, find_agent
from sandboxer.agents.replies import Answer
from sandboxer.agents.skills import TARGET
from sandboxer.cli.terminal import Terminal, current
from sandboxer.dialects.translation import EVENTS
from sandboxer.dispatch import Call, unanswered
from sandboxer.documents import parse_json
from sandboxer.errors import Cancelled, InputError, SandboxerError
from sandboxer.events import MAX_PAYLOAD_BYTES, EventType, find_event_type, make_event
from sandboxer.outcome import Notice
from sandboxer.text import printable

_USAGE = "sandboxer hook claude|codex|gemini [EVENT] [--timeout SECONDS] [--part I/N]"
_OPTION = re.compile(
    rf"(?:--timeout[ =](\d+(?:\.\d+)?)|--part[ =]([1-9]\d?)/([1-9]\d?)|--only[ =]({TARGET}))(?: |$)"
)
_EVENT_NAME = re.compile(rb'"hook_event_name"\s*:\s*"(\w+)"')

app = typer.Typer()
_relay = Relay()


@dataclass(slots=True)
class _Request:
    """Filled in step by step, so that a failure can be answered with as much as is known."""

    agent: Agent | None = None
    event: str = ""
    """As the agent spells it."""
    timeout: float | None = None
    part: int = 1
    parts: int = 1
    only: str = ""
    stdin: bytes | None = None


# The arguments are read by hand: a usage error must still refuse the action that was being asked about.
@app.command(context_settings={"ignore_unknown_options": True})
def hook(
    words: Annotated[
        list[str] | None, typer.Argument(metavar="AGENT [EVENT]", help="claude, codex or gemini.")
    ] = None,
) -> int:
    """Answer one event for an agent, in its protocol on stdin and stdout. `connect` sets this up.

    --timeout SECONDS says how long the agent waits. With --part I/N, the first of N entries runs the hooks,
    and the others only carry a part of their instructions. With --only, a skill calls for one of its hooks.
    """
    terminal, request = current(), _Request()
    try:
        _read_arguments(words or [], request)
        answer = _answer(request, terminal)
    except Cancelled:
        raise
    except Exception as error:
        answer = _failure(request, terminal, _explained(error))
    if answer.code != replies.FAILED:
        terminal.json(answer.document(request.event))
    if answer.stderr:
        terminal.warn(answer.stderr)
    return answer.code


def _read_arguments(words: list[str], request: _Request) -> None:
    if not words:
        raise InputError("No agent was named.", _USAGE)
    request.agent, rest = AGENTS.get(words[0].lower()), words[1:]
    if rest and not rest[0].startswith("-"):
        request.event = rest.pop(0)
    find_agent(words[0])
    options = " ".join(rest)
    for timeout, part, parts, only in _OPTION.findall(options):
        if only:
            request.only = only
        elif timeout:
            request.timeout = float(timeout)
        elif int(part) <= int(parts):
            request.part, request.parts = int(part), int(parts)
        else:
            raise InputError(f"There is no part {part} of {parts}.", _USAGE)
    if unknown := _OPTION.sub("", options):
        raise InputError(f"`sandboxer hook` does not understand {unknown[:80]!r}.", _USAGE)


def _read_stdin(request: _Request, terminal: Terminal) -> bytes:
    if request.stdin is None:
        request.stdin = b""
        if not terminal.interactive:
            request.stdin = terminal.read_stdin(MAX_PAYLOAD_BYTES)
    return request.stdin


def _payload(request: _Request, terminal: Terminal) -> dict[str, Any]:
    name, fix = "The event on standard input", "An agent runs this command; try `sandboxer fire` by hand."
    if not isinstance(payload := parse_json(_read_stdin(request, terminal) or b"null", name), dict):
        raise InputError(f"{name} is not a JSON object.", fix)
    request.event = payload["hook_event_name"] = str(payload.get("hook_event_name") or request.event)
    return payload


def _answer(request: _Request, terminal: Terminal) -> Answer:
    agent, settings = request.agent, terminal.settings
    assert agent
    # Entries meet in the daemon. With none, the first carries everything.
    parts = request.parts if terminal.in_daemon else 1
    stdin = _read_stdin(request, terminal)
    if request.part > 1:
        text = _relay.follow(stdin, request.part, parts, terminal.cancellation) if parts > 1 else ""
        return Answer(specific={"additionalContext": text} if text else {})
    with _relay.lead(stdin, parts) as others:
        service = terminal.service
        events = read_events(agent, _payload(request, terminal), settings.cwd)
        call = Call(project_of(agent, events[0], settings), settings, terminal.cancellation, skip_native=True)
        # Starting this command and ending the hooks take time too.
        timeout = request.timeout or agent.default_timeout(events[0].name)
        seconds = timeout - min(timeout / 3, 5)
        exchange, once = Exchange(agent, events, service, call, parts), False
        if request.only:
            outcome, (context, *rest), once = exchange.relay(request.only, seconds)
        else:
            outcome, (context, *rest) = exchange.run(seconds)
        others += rest
    reply = replies.answer(agent, events[0], outcome, context)
    return replies.for_once_hook(reply, outcome) if once else reply


def _explained(error: Exception) -> SandboxerError:
    if isinstance(error, SandboxerError):
        return error
    if isinstance(error, OSError):
        return SandboxerError(f"{error}.", "sandboxer doctor")
    logging.getLogger("sandboxer").error("sandboxer hook failed", exc_info=error)
    return SandboxerError(f"A bug in sandboxer: {error!r}", "Report it, with `sandboxer diagnostics`.")


def _event_type(request: _Request, terminal: Terminal) -> EventType | None:
    def named() -> EventType | None:
        return find_event_type(EVENTS[GEMINI.name].get(request.event) or request.event)

    if not named():
        try:
            found = _EVENT_NAME.search(_read_stdin(request, terminal))
        except (InputError, OSError):
            return None
        request.event = found[1].decode() if found else ""
    return named()


def _failure(request: _Request, terminal: Terminal, error: SandboxerError) -> Answer:
    if request.part > 1:
        return Answer()
    kind, agent = _event_type(request, terminal), request.agent
    told = printable(replies.notice_text(Notice(source="sandboxer", text=error.message, fix=error.fix)))
    if not agent:
        # Every agent takes exit 2 as a refusal, with stderr as its reason.
        gates = kind and kind.gates
        return Answer(code=replies.BLOCKED, stderr=error.message) if gates else Answer(code=1, stderr=told)
    if kind:
        event = make_event(kind.name, None, cwd="/", agent=agent.name)
        return replies.answer(agent, event, unanswered(event, error))
    if request.event:  # One that is newer than this version, and so has no hooks here.
        return Answer({"systemMessage": told})
    request.event = "PreToolUse"
    return replies.refusal_of_unknown_event(agent, told)
