"""Running one command hook in its sandbox, and reading what came of it."""

import os
from collections.abc import Iterator
from contextlib import suppress

from sandboxer.cancellation import Cancellation
from sandboxer.dialects import DIALECTS
from sandboxer.dispatch import transcripts
from sandboxer.dispatch.diagnosis import Finding, Scene, diagnose
from sandboxer.dispatch.mounts import conversation_folder
from sandboxer.dispatch.plan import Plan
from sandboxer.dispatch.result import Result
from sandboxer.dispatch.station import Finished, Station
from sandboxer.documents import decode
from sandboxer.errors import InputError, SandboxError
from sandboxer.events import Event
from sandboxer.hooks import Exit, Hook, Places, Reply
from sandboxer.outcome import Refusal
from sandboxer.policy.commands import allow_command
from sandboxer.policy.model import Layer
from sandboxer.sandbox.process import Request
from sandboxer.sandbox.spec import TEMP
from sandboxer.settings import Settings
from sandboxer.workspace import is_instruction_file

_LISTED_FILES = 1000


def timeout_of(hook: Hook, plan: Plan) -> tuple[float, float]:
    """The seconds that the hook would have on the host, and those that it has here."""
    limits = plan.policy.limits
    wanted = hook.timeout or DIALECTS[hook.dialect].default_timeout(hook)
    allowed = limits.max_timeout if hook.timeout else min(limits.timeout, limits.max_timeout)
    return wanted, min(wanted, allowed)


def directory_in(plan: Plan, wanted: str) -> str:
    """The event's directory if the sandbox has it, and else the project's."""
    if wanted != plan.project and plan.policy.workspace and os.path.isdir(found := plan.site.find(wanted)):
        real = os.path.realpath(found)
        if real.startswith(f"{plan.site.root}/") and os.access(real, os.X_OK):
            return plan.site.show(real)
    return plan.project


def run_command(
    result: Result, event: Event, station: Station, settings: Settings, cancellation: Cancellation
) -> None:
    hook, plan, dialect = result.hook, result.plan, DIALECTS[result.hook.dialect]
    assert plan
    fired = event
    if plan.shares_transcript:
        try:
            event = transcripts.share(event, station.folder / "transcripts", station.site)
        except OSError as error:
            raise SandboxError(f"The transcript can't be copied: {error}.") from error
    places = _places(hook, event, plan, station)
    try:
        invocation = dialect.invocation(hook, event, places)
    except InputError as error:
        result.set_run("error")
        _fail(result, event, Finding(f"can't be started: {error.message}", error.fix))
        return
    wanted, timeout = timeout_of(hook, plan)
    variables = plan.variables(settings)
    request = Request(
        invocation, timeout, plan.policy.limits.output, variables, places.env_file, result.on_output
    )
    finished = station.run(plan, request, settings, cancellation)
    ended = _record(result, finished)
    if finished.process.failure:
        result.unavailable(event, finished.process.failure)
    else:
        scene = Scene(hook, plan, finished.process, settings, finished.image, wanted)
        _interpret(result, event, ended, diagnose(scene, ended))
        if result.reply.env:
            result.reply.env = transcripts.with_host_paths(result.reply.env, event, fired)


def _places(hook: Hook, event: Event, plan: Plan, station: Station) -> Places:
    dialect, data, package = DIALECTS[hook.dialect], plan.data, plan.source.package
    if dialect.data_per_conversation:
        name = conversation_folder(event.session_id)
        data = f"{data}/{name}"
        with suppress(OSError):
            os.mkdir(station.folder / "data" / name)
    env_file = f"{TEMP}/.env-{os.urandom(8).hex()}.sh" if dialect.offers_env_file(event) else None
    cwd = directory_in(plan, event.payload["cwd"])
    return Places(plan.project, cwd, data, plan.plugin, env_file, package.options if package else {})


def _record(result: Result, finished: Finished) -> Exit:
    process, writes = finished.process, finished.writes
    assert result.plan
    stdout, stderr = decode(process.stdout, "stdout", "replace"), decode(process.stderr, "stderr", "replace")
    result.image = finished.image
    result.set_run(
        "ok",
        exit_code=process.code if process.code >= 0 and process.ending != "not_started" else None,
        stdout=stdout,
        stderr=stderr,
        duration_ms=round(process.seconds * 1000, 3),
        backend=result.plan.backend.name,
        parked=process.parked,
        changed=writes.changed[:_LISTED_FILES],
        refused=writes.refused[:_LISTED_FILES],
        connections=process.connections,
    )
    result.report_connections(process.connections)
    if process.left_processes:
        fix = allow_command(result.source.name, Layer(background=True))
        result.tell("left processes running, which were ended.", fix)
    if writes.refused:
        result.tell(f"made changes that were not kept: {'; '.join(_by_reason(writes.refused))}.")
    for path in filter(is_instruction_file, writes.changed):
        result.tell(f"changed {path}, which your agent reads as instructions.")
    return Exit(process.code, stdout, stderr, decode(process.env_file, "CLAUDE_ENV_FILE", "replace"))


def _by_reason(refused: list[Refusal]) -> Iterator[str]:
    for reason in dict.fromkeys(refusal.reason for refusal in refused):
        paths = [refusal.path for refusal in refused if refusal.reason == reason]
        more = f" and {len(paths) - 3} more" if len(paths) > 3 else ""
        yield f"{', '.join(paths[:3])}{more} ({reason})"


def _interpret(result: Result, event: Event, ended: Exit, finding: Finding | None) -> None:
    dialect = DIALECTS[result.hook.dialect]
    if finding and finding.fatal:
        _fail(result, event, finding)
        # A hook that printed a denial before it failed has still denied.
        printed = dialect.interpret(result.hook, event, Exit(0, ended.stdout, ""))
        if finding.status != "timeout" and printed.decision == "block" and not printed.error:
            result.reply = Reply("block", printed.reason)
        return
    result.reply = dialect.interpret(result.hook, event, ended)
    # Many hooks echo their input.
    result.reply.dropped = [name for name in result.reply.dropped if name not in event.payload]
    settle(result)
    if finding:
        result.tell(finding.text, finding.fix)
        if finding.ours:
            _ask(result, event, finding)


def settle(result: Result) -> None:
    """Set the run's status from its reply, and report the reply's faults."""
    reply, run = result.reply, result.run
    assert run
    if reply.error:
        run.status, run.detail = "error", reply.error
        # A linter's findings go to the model, and are no fault of the hook.
        if not reply.instructions:
            result.tell(f"failed: {reply.error}")
    elif reply.decision == "block":
        run.status = "blocked"
    for warning in reply.warnings:
        result.tell(f"gave an odd reply: {warning}")


def _fail(result: Result, event: Event, finding: Finding) -> None:
    assert result.run
    cause = f"The hook {finding.text}"
    result.run.status, result.run.detail = finding.status, cause
    timed_out = finding.status == "timeout"
    result.reply = DIALECTS[result.hook.dialect].failure(result.hook, event, cause, timed_out=timed_out)
    result.tell(finding.text, finding.fix)
    if finding.ours:
        _ask(result, event, finding)


def _ask(result: Result, event: Event, finding: Finding) -> None:
    """The sandbox kept a guard from its work, so the user decides in its place."""
    if (
        event.name == "PreToolUse"
        and not result.hook.background
        and result.reply.decision in ("proceed", "allow")
    ):
        result.reply.decision = "ask"
        result.reply.reason = f"A hook of {result.source.name} could not check this: it {finding.text}"
