"""Lyna: `.lyna_ai/hooks.json`. Where Lyna leaves a rule open, Claude's applies."""

from dataclasses import replace

from sandboxer.dialects.claude import ClaudeFamily, claude_paths, is_reply
from sandboxer.dialects.output import Output, decide, exit_error
from sandboxer.dialects.replies import CLAUDE_ANSWERS
from sandboxer.dialects.syntax import Syntax
from sandboxer.events import Event
from sandboxer.hooks import Exit, Hook, Places, Reply

_ANSWERS = {event: replace(answers, context=True) for event, answers in CLAUDE_ANSWERS.items()}


class Lyna(ClaudeFamily):
    name = "lyna"
    syntax = Syntax(name, {"command": "command", "prompt": "instruction"}, background_keys=("async",))
    answers = _ANSWERS
    sequential = True

    def paths(self, places: Places) -> dict[str, str]:
        return claude_paths(places)

    def directory(self, hook: Hook, places: Places) -> str:
        return places.project

    def exited(self, hook: Hook, event: Event, result: Exit, output: Output, reply: Reply) -> None:
        answered = is_reply(output) or reply.decision != "proceed"
        report = "" if answered else result.stdout.strip()
        if self.exit_blocks(hook, event, result):
            reply.error = None
            decide(reply, "block", result.stderr.strip() or report)
            # Compilers and `make` fail with 2 as well, and their findings are on stdout.
            if report and event.name == "PostToolUse":
                reply.instructions.append(_failure_report(hook, result))
        elif not answered:
            reply.error, reply.dropped = exit_error(result), []
            reply.instructions.append(_failure_report(hook, result))


def _failure_report(hook: Hook, result: Exit) -> str:
    command = hook.label if len(hook.label) <= 200 else f"{hook.label[:200]}..."
    heading = f"The {hook.event} hook `{command}` failed with exit status {result.code}."
    return "\n".join(filter(None, (heading, result.stdout.strip(), result.stderr.strip())))
