"""`sandboxer exec`."""

import codecs
import os
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

import typer

from sandboxer.cli.terminal import ProjectOption, Terminal, current
from sandboxer.dispatch import Call
from sandboxer.dispatch.result import refused_connections
from sandboxer.dispatch.station import Finished
from sandboxer.events import MAX_PAYLOAD_BYTES
from sandboxer.outcome import Notice
from sandboxer.sources.source import PROJECT
from sandboxer.text import printable

_CUT_SHORT = {
    "timeout": ("The command met the time limit.", 124),
    "memory": ("The command met the memory limit.", 137),
    "output": ("The command met the output limit.", 1),
    "processes": ("The command met the process limit.", 1),
}

app = typer.Typer()


@app.command("exec", context_settings={"allow_interspersed_args": False})
def execute(
    words: Annotated[list[str], typer.Argument(metavar="[SOURCE --] COMMAND...")],
    source: Annotated[str, typer.Option(help="project, user, or a plugin's name.")] = PROJECT,
    stdin: Annotated[bool, typer.Option("--stdin", "-i", help="Pass standard input on.")] = False,
    project: ProjectOption = None,
) -> int:
    """Run one command in a source's sandbox, under its policy. A single argument is run by the shell."""
    terminal = current()
    if len(words) > 2 and words[1] == "--":
        source, words = words[0], words[2:]
    argv = ["/bin/sh", "-c", words[0]] if len(words) == 1 else words
    call = Call(terminal.project(project), terminal.settings, terminal.cancellation)
    data = terminal.read_stdin(MAX_PAYLOAD_BYTES) if stdin else b""
    dispatcher, relay = terminal.dispatcher, _Relay(terminal)
    # A thread does the writing, so that a slow reader can't hold up the sandbox's other runs.
    with dispatcher.visit(call, dispatcher.source(call, source)) as sandbox, ThreadPoolExecutor(1) as writer:
        for notice in sandbox.plan.notices:
            terminal.notice(notice)
        finished = sandbox.execute(
            argv, stdin=data, on_output=lambda *piece: writer.submit(relay.write, *piece)
        )
        refused = refused_connections(finished.process.connections, source, sandbox.plan.policy)
    if refused:
        terminal.notice(Notice(source=source, text=f"The command {refused[0]}", fix=refused[1]))
    for refusal in finished.writes.refused:
        terminal.notice(Notice(source=source, text=f"{refusal.path} was not kept: {refusal.reason}"))
    return _exit_code(finished, argv[0], source, terminal)


class _Relay:
    """Bytes go to a pipe or file as they are, and to a terminal as harmless text."""

    def __init__(self, terminal: Terminal) -> None:
        self._streams = {1: terminal.stdout, 2: terminal.stderr}
        decoder = codecs.getincrementaldecoder("utf-8")
        self._decoders = {number: decoder("replace") for number, fd in self._streams.items() if os.isatty(fd)}

    def write(self, number: int, data: bytes) -> None:
        if decoder := self._decoders.get(number):
            data = printable(decoder.decode(data)).encode()
        Terminal.write(self._streams[number], data)


def _exit_code(finished: Finished, program: str, source: str, terminal: Terminal) -> int:
    process = finished.process
    if process.ending == "not_started":
        terminal.warn(f"error: {program} could not be started in the sandbox: {os.strerror(process.code)}.")
        return 127
    if process.ending in _CUT_SHORT:
        text, code = _CUT_SHORT[process.ending]
        terminal.notice(Notice(source=source, text=text, fix=f"sandboxer policy show {source}"))
        return code
    return process.code
