"""One event, from its matching hooks to their merged outcome."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, wait
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

from sandboxer.cancellation import Cancellation
from sandboxer.dialects import DIALECTS
from sandboxer.dispatch import handlers, transcripts
from sandboxer.dispatch.catalog import Catalog
from sandboxer.dispatch.command import run_command
from sandboxer.dispatch.handlers import Evaluator
from sandboxer.dispatch.logbook import log_result
from sandboxer.dispatch.merge import merge
from sandboxer.dispatch.result import Result
from sandboxer.dispatch.station import Station
from sandboxer.errors import Cancelled, InputError, SandboxerError, SandboxError
from sandboxer.events import Event
from sandboxer.hooks import Hook, Reply
from sandboxer.outcome import Notice, Outcome
from sandboxer.policy.answers import cap_texts, filter_reply
from sandboxer.settings import Settings
from sandboxer.sites import Site
from sandboxer.sources.source import Source
from sandboxer.store.runs import RunLog, new_run_id
from sandboxer.text import redacted

_DEEPEST_PROJECT = 64
PAUSED = Notice(
    source="sandboxer", text="sandboxer is paused, so hooks were skipped.", fix="sandboxer resume"
)


class Observer(Protocol):
    """Is told of an event's runs, on their own threads."""

    def started(self, result: Result, event: Event, secrets: list[str]) -> Callable[[int, bytes], object]:
        """Returns what takes the output as it comes."""

    def ended(self, result: Result, event: Event) -> None:
        """Just before the run is logged."""


@dataclass(slots=True)
class Call:
    """Who fires an event, and how."""

    project: Path | None
    settings: Settings
    cancellation: Cancellation = field(default_factory=Cancellation)
    skip_native: bool = False
    """Leave out the hook files that the firing agent runs itself."""
    leave_out: frozenset[tuple[str, str]] = frozenset()
    """Hooks not to run, such as those that the firing agent runs itself: their source's name and key."""
    only: frozenset[str] | None = None
    """Run these sources' hooks alone."""
    evaluator: Evaluator | None = None
    on_late: Callable[[Outcome], None] | None = None
    """Takes the outcome of each `async` hook when it ends, on another thread."""
    observer: Observer | None = None
    member_site: Site | None = None
    """On a team server, whose copy `project` is."""

    @property
    def site(self) -> Site:
        return self.member_site or Site.local(self.project)

    def wants(self, source: Source, hook: Hook, event: Event) -> bool:
        """Raises `InputError` if the hook's matcher can't be applied."""
        if self.leave_out and (source.name, hook.key) in self.leave_out:
            return False
        return DIALECTS[hook.dialect].matches(hook, event, self.site.shown)


@dataclass(slots=True)
class Firing:
    call: Call
    event: Event
    catalog: Catalog
    station: Callable[[str], Station]
    threads: Executor
    log: RunLog | None
    detach: Callable[[Callable[[Cancellation], None]], None] | None
    """Runs a task that the event does not wait for. Without it, `async` hooks are waited for."""

    def outcome(self) -> Outcome:
        results: list[Result] = []
        lanes: list[list[Result]] = []
        declared = self.catalog.by_event.get(self.event.name, ())
        # Before matching, since `if` tests paths. A member's links are on their own machine.
        if declared and not self.call.member_site:
            self.event = with_real_paths(self.event, self.call.project)
        for source, hooks in declared:
            if self.call.only is not None and source.name not in self.call.only:
                continue
            if matched := self._match(source, hooks, results):
                lanes += _lanes(matched)
        notices = self._report_problems(results) if self.catalog.problems else []
        if self.catalog.paused:
            return self._paused(results)
        if lanes:
            self.event.json  # noqa: B018 (a payload that can't be encoded is the caller's error, not each hook's)
            self._run_lanes(lanes)
        outcome = merge(self.event, results, notices)
        if self.call.cancellation.requested:
            raise Cancelled(outcome)
        return outcome

    def _match(self, source: Source, hooks: list[Hook], results: list[Result]) -> list[Result]:
        """Add a result for each hook that wants the event, and return those that have yet to run."""
        to_run: list[Result] = []
        firsts: dict[object, Hook] = {}
        for hook in hooks:
            try:
                if not self.call.wants(source, hook, self.event):
                    continue
            except InputError as error:
                results.append(self._logged(self._unmatchable(Result(source, hook), error)))
                continue
            result = Result(source, hook)
            if hook.kind == "instruction":
                # It would set the agent working again each time, and a fixed text can't test this flag.
                if self.event.payload.get("stop_hook_active"):
                    continue
                result.reply.instructions.append(hook.command)
                result.notices += cap_texts(result.reply, source.name)
            elif len(hooks) > 1 and _repeats(hook, firsts.setdefault(_handler(hook), hook)):
                continue
            else:
                to_run.append(result)
            results.append(result)
        return to_run

    def _unmatchable(self, result: Result, error: InputError) -> Result:
        result.skip(f"{result.hook.file}: {result.hook.entry}: {error.message}", error.fix)
        # Loading has reported a fault of the hook. Any other came from this input, perhaps on purpose.
        known = any(
            (it.file, it.entry) == (result.hook.file, result.hook.entry) for it in result.source.problems
        )
        if known:
            result.notices.clear()
        elif self.event.name == "PreToolUse":
            result.reply = Reply(
                "ask", f"A hook of {result.source.name} could not check this: {error.message}"
            )
        return result

    def _report_problems(self, results: list[Result]) -> list[Notice]:
        notices = []
        for source, problem in self.catalog.problems.get(self.event.name, ()):
            notices.append(Notice(source=source.name, text=str(problem), fix=problem.fix))
            # A file that can't be read at all may hold guards.
            if problem.lost and not problem.entry and self.event.name == "PreToolUse":
                unknown = Hook("", problem.file, "", self.event.name, "instruction", "")
                results.append(
                    Result(source, unknown, Reply("ask", f"The hooks in {problem.file} can't be read."))
                )
        return notices

    def _paused(self, results: list[Result]) -> Outcome:
        for result in results:
            result.reply, result.notices = Reply(), []
            if result.hook.kind != "instruction" and not result.run:
                result.set_run("skipped", detail="sandboxer is paused.")
                self._logged(result)
        return merge(self.event, results, [PAUSED] if results else [])

    def _run_lanes(self, lanes: list[list[Result]]) -> None:
        """The first lane runs on the caller's thread, so that the usual lone hook costs no hand-over."""
        others = [self.threads.submit(self._run_lane, lane) for lane in lanes[1:]]
        try:
            self._run_lane(lanes[0])
            for lane in others:
                lane.result()
        except BaseException:
            self.call.cancellation.cancel()
            wait(others, timeout=5)
            raise

    def _run_lane(self, lane: list[Result]) -> None:
        event = self.event
        for result in lane:
            if result.hook.background and self.detach:
                self._start_in_background(result, event)
                continue
            with self.station(result.source.name).slots:
                self._run(result, event, self.call.cancellation)
            self._logged(result)
            if result.reply.updated_input is not None:
                event = replace(
                    event, payload={**event.payload, "tool_input": result.reply.updated_input}, native=None
                )

    def _start_in_background(self, placeholder: Result, event: Event) -> None:
        run_id = placeholder.set_run("ok", id=new_run_id(), background=True).id

        def task(cancellation: Cancellation) -> None:
            result = Result(placeholder.source, placeholder.hook, id=run_id)
            with self.station(result.source.name).background_slots:
                self._run(result, event, cancellation)
            outcome = merge(event, [self._logged(result)])
            if self.call.on_late:
                self.call.on_late(outcome)

        assert self.detach
        self.detach(task)

    def _run(self, result: Result, event: Event, cancellation: Cancellation) -> None:
        hook, call, source = result.hook, self.call, result.source
        if why := _cannot_run(hook, call):
            result.skip(why)
            return
        station = self.station(source.name)
        try:
            plan = result.plan = station.plan(source, self.catalog.configuration, call.settings)
            result.notices += plan.notices
            if plan.policy.transcript == "never":
                event = _withhold_history(result, event)
            if call.observer:
                result.on_output = call.observer.started(result, event, plan.secrets(call.settings))
            if hook.kind == "command":
                run_command(result, event, station, call.settings, cancellation)
            elif hook.kind == "http":
                handlers.post(result, event, call.settings)
            elif call.evaluator:
                handlers.evaluate(result, event, call.evaluator)
        except Cancelled:
            result.skip("the event was cancelled.")
        except SandboxerError as error:
            result.unavailable(event, error)
        except OSError as error:
            result.unavailable(event, SandboxError(f"The hook could not be run: {error}."))
        except KeyboardInterrupt:
            result.set_run("error", detail="The hook was cancelled.")
            self._logged(result)
            raise
        else:
            assert result.run
            _hide_secrets(result, call.settings)
            if call.member_site and source.package and source.package.secrets:
                _hide_from_member(result, source.package.secrets)
            result.notices += filter_reply(result.reply, source.name, plan.policy.answers, plan.project)
            result.run.dropped += result.reply.dropped
            result.run.instructions += result.reply.instructions

    def _logged(self, result: Result) -> Result:
        if self.call.observer and result.run:
            self.call.observer.ended(result, self.event)
        if self.log:
            log_result(self.log, result, self.event, self.call.site, self.call.settings)
        return result


def _withhold_history(result: Result, event: Event) -> Event:
    shown = transcripts.without_history(event)
    if shown is not event:
        fix = f"sandboxer policy show {result.source.name}"
        result.tell("was not shown the request, since its policy withholds the conversation.", fix)
    return shown


def _hide_secrets(result: Result, settings: Settings) -> None:
    """From the model. A granted variable may be no secret, so a hook that succeeds is free to quote it."""
    assert result.plan and result.run
    reply, package = result.reply, result.source.package
    secrets = result.plan.secrets(settings) if result.run.exit_code else package.secrets if package else ()
    if secrets:
        reply.instructions, reply.reason = redacted([reply.instructions, reply.reason], secrets)


def _hide_from_member(result: Result, options: tuple[str, ...]) -> None:
    """A plugin's sensitive options are the administrator's."""
    reply, run = result.reply, result.run
    assert run
    run.stdout, run.stderr, run.detail = redacted([run.stdout, run.stderr, run.detail], options)
    reply.messages = redacted(reply.messages, options)
    result.notices = [it.model_copy(update={"text": redacted(it.text, options)}) for it in result.notices]


def _cannot_run(hook: Hook, call: Call) -> str | None:
    if hook.kind == "mcp_tool":
        return "it calls an MCP tool, and only the agent has those."
    if hook.kind in ("prompt", "agent") and hook.dialect not in ("claude", "cursor"):
        return f"sandboxer does not run {hook.dialect}'s `{hook.kind}` hooks."
    if hook.kind in ("prompt", "agent") and not call.evaluator:
        return "it asks a model for a verdict, and no evaluator was supplied."
    return None


def _handler(hook: Hook) -> object:
    details = [hook.fields.get(key) for key in ("name", "if", "env", "cwd", "shell", "headers", "onFailure")]
    return hook.dialect, hook.kind, hook.command, hook.args, hook.background, repr(details)


def _repeats(hook: Hook, first: Hook) -> bool:
    """Agents run a handler once although several files have it, and these two although one has it twice."""
    return hook is not first and (hook.file != first.file or hook.dialect in ("claude", "gemini"))


def _lanes(results: Sequence[Result]) -> list[list[Result]]:
    """Lanes run side by side; the hooks in one lane run in order."""
    if len(results) == 1:
        return [list(results)]
    lanes = []
    for name in dict.fromkeys(result.hook.dialect for result in results):
        group = [result for result in results if result.hook.dialect == name]
        lanes += [group] if DIALECTS[name].in_order([it.hook for it in group]) else [[it] for it in group]
    return lanes


def with_real_paths(event: Event, project: Path | None) -> Event:
    """The workspace is mounted at its real path, and the caller may know it through a symlink."""
    payload = dict(event.payload)
    for key in ("cwd", "file_path"):
        if key in payload:
            payload[key] = _real_path(payload[key], project)
    if isinstance(arguments := payload.get("tool_input"), dict) and "file_path" in arguments:
        payload["tool_input"] = {**arguments, "file_path": _real_path(arguments["file_path"], project)}
    return event if payload == event.payload else replace(event, payload=payload)


def _real_path(path: object, project: Path | None) -> object:
    if not (project and isinstance(path, str) and path[:1] == "/") or f"{path}/".startswith(f"{project}/"):
        return path
    parts = path.split("/", _DEEPEST_PROJECT)
    for depth in range(2, len(parts) + 1):
        try:
            if os.path.samefile("/".join(parts[:depth]), project):
                return "/".join((str(project), *parts[depth:]))
        except (OSError, ValueError):
            break
    return path
