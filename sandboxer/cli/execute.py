"""`sandboxer exec`."""

import codecs
import os
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

import typer

from sandboxer.cli.terminal import ProjectOption, Terminal, current
from sandboxer.events import MAX_PAYLOAD_BYTES
from sandboxer.sources.source import PROJECT
from sandboxer.text import printable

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
    data = terminal.read_stdin(MAX_PAYLOAD_BYTES) if stdin else b""
    relay = _Relay(terminal)
    # A thread does the writing, so that a slow reader can't hold up the sandbox's other runs.
    with ThreadPoolExecutor(1) as writer:
        executed = terminal.service.execute(
            terminal.call(project), source, argv, data, lambda *piece: writer.submit(relay.write, *piece)
        )
    for notice in executed.notices:
        terminal.notice(notice)
    if executed.error:
        terminal.warn(f"error: {executed.error}")
    return executed.code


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
