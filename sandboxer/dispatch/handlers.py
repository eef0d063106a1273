"""Hooks that are no process: a model's verdict (`prompt`, `agent`) or a web request (`http`)."""

import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from sandboxer.dialects import DIALECTS
from sandboxer.dispatch.command import settle, timeout_of
from sandboxer.dispatch.result import Result
from sandboxer.documents import decode
from sandboxer.errors import SandboxerError
from sandboxer.events import Event
from sandboxer.hooks import Exit, Reply
from sandboxer.outcome import Connection
from sandboxer.policy.hosts import HostRules
from sandboxer.sandbox import egress
from sandboxer.settings import Settings


@dataclass(frozen=True, slots=True)
class Evaluation:
    """A question that a hook has for a model. Its text is as untrusted as the hook."""

    kind: Literal["prompt", "agent"]
    prompt: str
    source: str
    event: str
    model: str | None
    timeout: float
    """Seconds. The evaluator must keep to them, since it runs on the host and can't be stopped."""


@dataclass(frozen=True, slots=True)
class Verdict:
    ok: bool
    reason: str | None = None


Evaluator = Callable[[Evaluation], Verdict]


def evaluate(result: Result, event: Event, evaluator: Evaluator) -> None:
    hook, dialect = result.hook, DIALECTS[result.hook.dialect]
    assert result.plan and hook.kind in ("prompt", "agent")
    payload, model = event.json.decode().strip(), hook.fields.get("model")
    prompt = (
        hook.command.replace("$ARGUMENTS", payload)
        if "$ARGUMENTS" in hook.command
        else f"{hook.command}\n\n{payload}"
    )
    kind: Literal["prompt", "agent"] = "agent" if hook.kind == "agent" else "prompt"
    timeout = timeout_of(hook, result.plan)[1]
    run, started = result.set_run("ok"), time.monotonic()
    try:
        verdict = evaluator(
            Evaluation(kind, prompt, result.source.name, event.name, model and str(model), timeout)
        )
        if not verdict.ok:
            run.stderr = verdict.reason or "A model judged that this should not go ahead."
            result.reply = dialect.interpret(hook, event, Exit(2, "", run.stderr))
            ends_turn = event.name in ("PreToolUse", "PostToolUse") and not hook.fields.get("continueOnBlock")
            result.reply.stop = ends_turn and hook.dialect == "claude" and kind == "prompt"
    except Exception as error:  # The evaluator is the embedding program's, and may raise anything.
        cause = f"The evaluator raised {error!r}."
        result.reply = dialect.failure(hook, event, cause, timed_out=isinstance(error, TimeoutError))
    run.duration_ms = round((time.monotonic() - started) * 1000, 3)
    settle(result)


def post(result: Result, event: Event, settings: Settings) -> None:
    """The host sends the event on the source's behalf, under the same rules as the source's own requests."""
    hook, plan, dialect = result.hook, result.plan, DIALECTS[result.hook.dialect]
    assert plan
    connections: list[Connection] = []
    route = egress.Route(
        HostRules(plan.policy.hosts), settings.environ, connections.append, lambda port: None
    )
    headers = {"Content-Type": "application/json", **_headers(result, settings)}
    started, timeout = time.monotonic(), timeout_of(hook, plan)[1]
    try:
        status, body = egress.request(
            route, "POST", hook.command, headers, event.json, timeout, plan.policy.limits.output
        )
        text = decode(body, "The response", "replace")
        result.reply = _read_response(result, event, status, text)
    except SandboxerError as error:
        text = ""
        result.reply = dialect.failure(
            hook, event, error.message, timed_out=time.monotonic() - started >= timeout
        )
    run = result.set_run(
        "ok", stdout=text, connections=connections, duration_ms=(time.monotonic() - started) * 1000
    )
    if all(connection.allowed for connection in connections):
        settle(result)
    else:
        run.status, run.detail = "skipped", result.reply.error
        result.report_connections(connections)


def _read_response(result: Result, event: Event, status: int, text: str) -> Reply:
    dialect = DIALECTS[result.hook.dialect]
    if not 200 <= status < 300:
        return dialect.failure(result.hook, event, f"The server answered {status}.", timed_out=False)
    if text.strip() and not text.lstrip().startswith("{"):
        return dialect.failure(
            result.hook, event, "The server's answer is not a JSON object.", timed_out=False
        )
    return dialect.interpret(result.hook, event, Exit(0, text, ""))


def _headers(result: Result, settings: Settings) -> dict[str, str]:
    """A variable is filled in only if the hook lists it and the user has granted it."""
    assert result.plan
    declared, listed = result.hook.fields.get("headers"), result.hook.fields.get("allowedEnvVars")
    granted = result.plan.variables(settings)

    def value(match: re.Match[str]) -> str:
        name = match[1] or match[2]
        if not (isinstance(listed, list) and name in listed):
            return ""
        if name not in granted:
            result.tell(
                f"sent a header without ${name}.", f"sandboxer allow {result.source.name} --env {name}"
            )
        return granted.get(name, "")

    pairs = declared.items() if isinstance(declared, dict) else ()
    return {name: re.sub(r"\$\{(\w+)\}|\$(\w+)", value, str(text), flags=re.ASCII) for name, text in pairs}
