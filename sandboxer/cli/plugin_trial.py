"""The parts of `sandboxer plugin` that need a sandbox: rehearsal, and installing packages."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from sandboxer.cli.plugin_text import field, section, some
from sandboxer.cli.terminal import Terminal
from sandboxer.dispatch import Call
from sandboxer.documents import read_bytes
from sandboxer.errors import InputError
from sandboxer.events import MAX_PAYLOAD_BYTES
from sandboxer.plugins.registry import Plugin
from sandboxer.policy.model import Layer
from sandboxer.rehearsal.given import given_events, given_payload
from sandboxer.rehearsal.report import HookReport, Proposal, Report
from sandboxer.rehearsal.samples import Sample
from sandboxer.text import one_line

_LABEL_END = 110
_ONLY_THESE_EVENTS = (
    "A hook that waits for a certain file or prompt may need more: "
    "rehearse it again with that file in place, or with --events."
)


def read_given(
    terminal: Terminal, event: str | None, payload: str | None, events: str | None
) -> list[Sample] | None:
    if events and (event or payload):
        raise InputError("--events can't be used with --event or --payload.", "Give one or the other.")
    if not (file := events or payload):
        return None
    data = terminal.read_stdin(MAX_PAYLOAD_BYTES) if file == "-" else read_bytes(terminal.settings.path(file))
    name = "Standard input" if file == "-" else file
    return given_events(data, name) if events else [given_payload(event, data, name)]


def for_project(report: Report, project: Path | None) -> Report:
    """The report, with a command that names the project."""
    if report.grant and project:
        report.grant.command += f" --project {shlex.quote(str(project))}"
    return report


def grant_proposal(terminal: Terminal, plugin: Plugin, call: Call, proposal: Proposal) -> None:
    wanted = proposal.model_dump(exclude={"command", "warnings"})
    layer = Layer.model_validate({key: value for key, value in wanted.items() if value})
    terminal.service.allow(call, plugin.name, layer, plugin.digest, everywhere=False)


def _label(command: str) -> str:
    """Hooks that share a long preamble differ at the end. The review has the whole command."""
    flat = " ".join(command.split())
    return flat if len(flat) <= 2 * _LABEL_END else f"{flat[:40]} … {flat[-_LABEL_END:]}"


def _hook(report: HookReport, told: set[str]) -> Iterator[str]:
    verdict = (
        report.status if report.decision in ("proceed", "block") else f"{report.status}, {report.decision}"
    )
    took = f" ({report.duration_ms:,.0f} ms)" if report.duration_ms else ""
    yield f"\n{one_line(f'{report.event} {report.subject}')}: {verdict}{took}"
    facts = {
        "hook": _label(report.hook),
        "reason": one_line(report.reason or "", 300),
        "instructs": "\n".join(one_line(text, 300) for text in report.instructions),
        "tells you": "\n".join(one_line(text, 300) for text in report.messages),
        "stderr": one_line(report.stderr, 300) if report.failed else "",
        "wrote": some(report.wrote),
        "tried": some(report.hosts),
        "answered": some(report.answers),
        "left": "processes running" * report.left_processes,
    }
    yield from (field(label, value, 2) for label, value in facts.items() if value)
    for notice in (notice for notice in report.notices if notice.text not in told):
        told.add(notice.text)
        yield field("notice", notice.text, 2)
        if notice.fix:
            yield field("fix", notice.fix, 2)


def report_text(report: Report) -> str:
    place = f"a copy of {report.project}" if report.project else "an empty folder, since this is no project"
    lines = [f"Rehearsed {report.plugin} with no network, in {place}."]
    told: set[str] = set()
    lines += [line for hook in report.hooks for line in _hook(hook, told)]
    if missing := sorted({name for hook in report.hooks for name in hook.missing_programs}):
        lines += section("Programs that its code names and the sandbox lacks", [f"  {', '.join(missing)}"])
    if report.home_files:
        title = "Kept in its private home, which nothing outside its sandbox reads"
        lines += section(title, [f"  {some(report.home_files)}"])
    lines += section("Problems", (f"  {one_line(problem, 1000)}" for problem in report.problems))
    if report.grant:
        warnings = (f"  warning: {warning}" for warning in report.grant.warnings)
        lines += section("The smallest grant for what it did:", [f"  {report.grant.command}", *warnings])
    elif any(hook.status != "skipped" for hook in report.hooks):
        lines.append("\nIt tried no write, host or answer that a grant would allow.")
        lines.append(_ONLY_THESE_EVENTS)
    else:
        lines.append("\nNo hook ran.")
    return "\n".join(lines)
