"""Firing events at a plugin in a throw-away copy of the workspace, with no network."""

import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import get_args

from sandboxer.dispatch import Call, Dispatcher
from sandboxer.dispatch.granting import Granting
from sandboxer.dispatch.transcripts import members_copy
from sandboxer.dispatch.trial import Trial
from sandboxer.errors import InputError
from sandboxer.events import EVENT_TYPES
from sandboxer.hooks import Hook
from sandboxer.outcome import Notice, Outcome
from sandboxer.plugins.code import Code
from sandboxer.plugins.registry import Plugin
from sandboxer.policy.commands import allow_command
from sandboxer.policy.hosts import normalize_rule, rule_for
from sandboxer.policy.model import Answer, Layer
from sandboxer.rehearsal.report import HookReport, Proposal, Report
from sandboxer.rehearsal.samples import Sample, samples_for, selects, transcript
from sandboxer.text import redacted
from sandboxer.workspace import normalize_grant, smallest_write_grant

_SESSION = "rehearsal"
# As in a conversation, so that a hook finds the state that an earlier one left. Others go before Stop.
_FIRST = ("Setup", "SessionStart", "UserPromptSubmit", "PreSend", "PostSend", "PreToolUse", "PostToolUse")
_ORDER = {name: place for place, name in enumerate(_FIRST)} | {"Stop": 100, "SessionEnd": 101}
_CREATE = '[ -e "$1" ] || { mkdir -p "${1%/*}" && cat > "$1"; }'
_ABSENT = 'for name; do command -v "$name" > /dev/null || echo "$name"; done'
_STAGED = "git -c core.fsmonitor= ls-files --stage | cksum"
_HOME_FILES = "cd && find . -maxdepth 4 -type f ! -path './.cache/*' ! -path './.npm/*' | head -n 1000"
_LACKED = re.compile(r"needs the program `([^`]+)`")
_ANSWERS = get_args(Answer)


def rehearse(
    dispatcher: Dispatcher,
    call: Call,
    plugin: Plugin,
    *,
    given: Sequence[Sample] | None = None,
    only: str | None = None,
    agent: str | None = None,
) -> Report:
    """Fire the `given` events, or else samples: for every hook, or for those of the event `only`."""
    source = plugin.source(agent)
    declared = [hook for hook in source.hooks if not hook.relay]
    if agent in (None, "claude"):  # As if each skill were in use. Claude Code ignores other front matter.
        declared += [replace(it, relay=None) for it in plugin.relayed_hooks if it.file.name == "SKILL.md"]
    hooks = [hook for hook in declared if hook.enabled and only in (None, hook.event)]
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="sandboxer-"))).resolve()
        project = call.project or scratch / "project"
        if not call.project:
            project.mkdir()
            stack.callback(dispatcher.close_project, project)
        talk = scratch / "sample.jsonl"
        (members_copy(call.site, str(talk)) if call.member_site else talk).write_text(
            transcript(_SESSION, str(project))
        )
        trial = stack.enter_context(dispatcher.trial(replace(call, project=project), source, rehearse=True))
        absent = _absent_programs(trial, plugin, hooks)
        stage = _Stage(trial, plugin, project, talk, absent, _ask(trial, _STAGED))
        reports = list(stage.play_samples(hooks) if given is None else stage.play(hooks, given))
        home_files = sorted("~" + name[1:] for name in _ask(trial, _HOME_FILES).splitlines())
        grant = _propose(Granting(dispatcher, trial.call, source, everywhere=False), reports, project)
    problems = [str(problem).replace(f"{plugin.root}/", "") for problem in source.problems]
    problems += [
        f"No hook wants the event {sample.event} {sample.subject}".rstrip() + "."
        for sample in given or ()
        if not any(selects(hook, sample, project) for hook in hooks)
    ]
    return Report(
        plugin=plugin.name,
        project=str(call.project) if call.project else None,
        hooks=reports,
        home_files=redacted(home_files, source.package.secrets if source.package else ()),
        problems=problems,
        grant=grant,
    )


def _ask(trial: Trial, script: str, *arguments: str) -> str:
    return trial.execute(["/bin/sh", "-c", script, "sh", *arguments]).process.stdout.decode(errors="replace")


def _absent_programs(trial: Trial, plugin: Plugin, hooks: list[Hook]) -> dict[Hook, list[str]]:
    """Many hooks test for a program and exit in silence without it, so their output would not tell."""
    code = Code(plugin.root, plugin.record.files)
    wanted = {hook: code.programs([hook]) for hook in hooks}
    names = sorted({name for names in wanted.values() for name in names})
    absent = _ask(trial, _ABSENT, *names).split()
    return {hook: [name for name in names if name in absent] for hook, names in wanted.items()}


@dataclass
class _Stage:
    trial: Trial
    plugin: Plugin
    project: Path
    transcript: Path
    absent: dict[Hook, list[str]]
    staged: str
    """A checksum of the entries in git's index."""

    def play_samples(self, hooks: list[Hook]) -> Iterator[HookReport]:
        for hook in sorted(hooks, key=lambda hook: _ORDER.get(hook.event, len(_FIRST))):
            samples = samples_for(hook, self.project)
            yield from (self._fire(hook, sample) for sample in samples)
            if not samples:
                known = hook.event in EVENT_TYPES
                text = "No sample event suits its matcher." if known else "sandboxer never fires this event."
                notice = Notice(
                    source=self.plugin.name, text=text, fix="Give one with --events." if known else None
                )
                yield HookReport(event=hook.event, hook=hook.label, status="skipped", notices=[notice])

    def play(self, hooks: list[Hook], samples: Sequence[Sample]) -> Iterator[HookReport]:
        for sample in samples:
            yield from (self._fire(hook, sample) for hook in hooks if selects(hook, sample, self.project))

    def _fire(self, hook: Hook, sample: Sample) -> HookReport:
        """Each hook runs alone, so that every write is put down to the hook that made it."""
        if sample.file:
            self.trial.execute(
                ["/bin/sh", "-c", _CREATE, "sh", sample.file[0]], stdin=sample.file[1].encode()
            )
        usual = {
            "session_id": _SESSION,
            "transcript_path": str(self.transcript),
            "permission_mode": "default",
        }
        if sample.event == "SubagentStop":
            usual["agent_transcript_path"] = str(self.transcript)
        alone = replace(self.trial, source=replace(self.trial.source, hooks=(hook,), problems=()))
        return self._report(hook, sample, alone.fire(sample.event, usual | sample.payload))

    def _needed(self, changed: list[str]) -> list[str]:
        """`git status` rewrites the index if it can, and works as well if it can't."""
        if ".git/index" in changed:
            before, self.staged = self.staged, _ask(self.trial, _STAGED)
            if before == self.staged:
                return [path for path in changed if path != ".git/index"]
        return changed

    def _report(self, hook: Hook, sample: Sample, outcome: Outcome) -> HookReport:
        fixes = " ".join(notice.fix or "" for notice in outcome.notices)
        lacked = [name for notice in outcome.notices for name in _LACKED.findall(notice.text)]
        facts = {
            "event": sample.event,
            "subject": sample.subject.replace(f"{self.project}/", ""),
            "hook": hook.label,
            "status": "ok",
            "decision": outcome.decision,
            "reason": outcome.reason,
            "instructions": [instruction.text for instruction in outcome.instructions],
            "messages": outcome.messages,
            "answers": [kind for kind in _ANSWERS if f" --answer {kind}" in fixes],
            "left_processes": " --background" in fixes,
            "missing_programs": sorted({*self.absent[hook], *lacked}),
            # The proposal stands in for these.
            "notices": [
                it.model_dump()
                for it in outcome.notices
                if not re.search(" --(host|answer|background)", it.fix or "")
            ],
        }
        for run in outcome.runs:
            facts |= run.model_dump(
                include={"status", "exit_code", "duration_ms", "stdout", "stderr", "refused"}
            )
            hosts = dict.fromkeys(rule_for(attempt.host, attempt.port) for attempt in run.connections)
            facts |= {"wrote": self._needed(run.changed), "hosts": list(hosts)}
        secrets = self.trial.source.package.secrets if self.trial.source.package else ()
        plain = {key: facts.pop(key) for key in ("event", "status", "decision", "answers")}
        return HookReport.model_validate(plain | redacted(facts, secrets))


def _propose(granting: Granting, reports: list[HookReport], project: Path) -> Proposal | None:
    write, hosts = [], []
    for folder in smallest_write_grant({path for report in reports for path in report.wrote}, project):
        with suppress(InputError):
            write.append(normalize_grant(project, folder, write=True))
    for rule in sorted({rule for report in reports for rule in report.hosts}):
        with suppress(InputError):
            hosts.append(normalize_rule(rule))
    answers = [kind for kind in _ANSWERS if any(kind in report.answers for report in reports)]
    background = any(report.left_processes for report in reports)
    if not (write or hosts or answers or background):
        return None
    wanted = {"write": write, "hosts": hosts, "answers": answers, "background": background}
    layer = Layer.model_validate({key: value for key, value in wanted.items() if value})
    warnings = ["It can change any source file in the project."] * ("." in write) + granting.risks(layer)
    command = allow_command(granting.source.name, layer)
    return Proposal.model_validate(wanted | {"command": command, "warnings": warnings})
