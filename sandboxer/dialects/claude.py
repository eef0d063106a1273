"""Claude Code: `.claude/settings.json` and plugins' `hooks/hooks.json`."""

import re
from collections.abc import Mapping

from sandboxer.dialects import conditions, matching
from sandboxer.dialects.common import CommonDialect, as_variable, plugin_paths, subject
from sandboxer.dialects.output import Fields, Output, decide, exit_error, read_output, read_reply
from sandboxer.dialects.replies import CLAUDE_ANSWERS, SPECIFIC, Answers, apply_reply
from sandboxer.dialects.shell import read_env_file
from sandboxer.dialects.syntax import Syntax, switch
from sandboxer.errors import InputError
from sandboxer.events import EVENT_TYPES, RELAY_FIELD, Event
from sandboxer.hooks import Exit, Hook, Invocation, Kind, Places, Reply

KINDS: dict[str, Kind] = {
    "command": "command",
    "prompt": "prompt",
    "agent": "agent",
    "http": "http",
    "mcp_tool": "mcp_tool",
}

_SAME_TOOLS = (("Agent", "Task"), ("TaskStop", "KillShell", "KillBash"))
_TOOL_NAMES = {name: names for names in _SAME_TOOLS for name in names}
_TIMEOUTS = {
    "UserPromptSubmit": 30,
    "PreModelSwitch": 30,
    "PostModelSwitch": 30,
    "MessageDisplay": 10,
    "SessionEnd": 1.5,
}
_MODEL_TIMEOUTS = {"prompt": 30.0, "agent": 60.0}
_ENV_FILE_EVENTS = frozenset({"SessionStart", "Setup", "CwdChanged", "FileChanged"})
_NEVER_FAIL_CLOSED = frozenset({"Stop", "SubagentStop", "TaskCompleted", "TeammateIdle"})
_REPLY_KEYS = frozenset({SPECIFIC, "decision", "continue", "systemMessage", "suppressOutput"})
# With this first line a hook asks Claude Code not to wait for it. Its reply follows.
_GOING_ASYNC = re.compile(r'\A\s*\{\s*"async"\s*:\s*true\s*(,\s*"asyncTimeout"\s*:\s*\d+\s*)?\}')
_OPTION = re.compile(r"\$\{user_config\.([^{}$]+)\}")


class ClaudeFamily(CommonDialect):
    """Claude's matchers, payloads and replies, which Lyna, Codex and Ghast follow too."""

    answers: Mapping[str, Answers] = CLAUDE_ANSWERS

    def check(self, hook: Hook) -> None:
        if hook.fields.get("if"):
            conditions.parse_rule(hook.fields["if"])
            if EVENT_TYPES[hook.event].match_field != "tool_name":
                raise InputError(f'A hook with "if" never runs on {hook.event}.', 'Remove "if".')
        if hook.kind == "command":
            _check_shell_form(hook)
        if hook.matcher and " AND " in hook.matcher and EVENT_TYPES[hook.event].match_field:
            fix = 'Match the tool by name, and its input with "if", such as "Edit(*.py)".'
            raise InputError("A matcher has no AND, so this one matches nothing.", fix)

    def matches(self, hook: Hook, event: Event, project: str) -> bool:
        if hook.relay:  # The agent has applied its matcher and `if`.
            return event.payload.get(RELAY_FIELD) == hook.relay
        rule = hook.fields.get("if")
        if hook.matcher is None and not rule:
            return True
        name = subject(event)
        names = () if name is None else _TOOL_NAMES.get(name, (name,))
        if names and hook.matcher and hook.matcher != "*" and not _matches(hook.matcher, names, event):
            return False
        if not rule:
            return True
        return event.type.match_field == "tool_name" and conditions.holds(rule, names, event, project)

    def stdin(self, hook: Hook, event: Event, places: Places) -> bytes:
        return event.json

    def interpret(self, hook: Hook, event: Event, result: Exit) -> Reply:
        if not (result.code or result.stdout or result.env_file):
            return Reply()
        output = read_output(_GOING_ASYNC.sub("", result.stdout))
        reply = read_reply(output, lambda fields: self.apply(fields, event))
        if result.code == 0:
            self.succeeded(event, output, reply)
        else:
            self.exited(hook, event, result, output, reply)
        if result.env_file:
            read_env_file(result.env_file, reply)
        return self.settle(hook, event, reply)

    def apply(self, fields: Fields, event: Event) -> None:
        apply_reply(fields, event.name, self.answers[event.name])
        for key in ("metrics", "rewakeSummary"):  # For Claude Code's telemetry and display.
            fields.left.pop(key, None)
        for key in ("permissionDecision", "additionalContext"):
            if key in fields.left and SPECIFIC not in fields.members:
                fields.reply.warnings.append(f"The hook's {key} was ignored: it belongs inside {SPECIFIC}.")

    def succeeded(self, event: Event, output: Output, reply: Reply) -> None:
        if not output.text or reply.decision == "block" or reply.stop:
            return
        if self.answers[event.name].plain:
            reply.instructions.append(output.text)
        elif event.name == "WorktreeCreate":
            reply.extra["worktreePath"] = output.text.rpartition("\n")[2].strip()

    def exited(self, hook: Hook, event: Event, result: Exit, output: Output, reply: Reply) -> None:
        """Account for an exit status other than 0."""
        if result.code == 2 and hook.background and switch(hook.fields.get("asyncRewake")):
            reply.instructions += filter(None, [result.stderr.strip() or result.stdout.strip()])
        elif self.exit_blocks(hook, event, result):
            reply.error = None
            decide(reply, "block", result.stderr.strip())
        elif not is_reply(output) and reply.decision == "proceed":
            reply.error = exit_error(result)

    def exit_blocks(self, hook: Hook, event: Event, result: Exit) -> bool:
        refuses = result.code == 2 or event.name in ("WorktreeCreate", "WorktreeRemove")
        return refuses and self.answers[event.name].blocks and not hook.background

    def fails_closed(self, hook: Hook, event: Event, *, timed_out: bool) -> bool:
        if event.name == "WorktreeCreate" or (timed_out and event.name == "PreModelSwitch"):
            return True
        wanted = hook.fields.get("onFailure") == "block"
        return wanted and self.answers[event.name].blocks and event.name not in _NEVER_FAIL_CLOSED


class Claude(ClaudeFamily):
    name = "claude"
    syntax = Syntax(name, KINDS, background_keys=("async", "asyncRewake"))

    def default_timeout(self, hook: Hook) -> float:
        return _MODEL_TIMEOUTS.get(hook.kind) or float(_TIMEOUTS.get(hook.event, self.timeout))

    def offers_env_file(self, event: Event) -> bool:
        return event.name in _ENV_FILE_EVENTS

    def invocation(self, hook: Hook, event: Event, places: Places) -> Invocation:
        _check_shell_form(hook)
        if hook.args is not None:
            for key in _OPTION.findall(hook.label):
                if key not in places.options:
                    raise InputError(f"The plugin's option {key} has no value.", "Give it one.")
        return super().invocation(hook, event, places)

    def paths(self, places: Places) -> dict[str, str]:
        return claude_paths(places)

    def variables(self, hook: Hook, event: Event, places: Places, paths: Mapping[str, str]) -> dict[str, str]:
        env = {**paths, "CLAUDECODE": "1", "CLAUDE_CODE_SESSION_ID": as_variable(event.session_id)}
        for key, value in places.options.items():
            env["CLAUDE_PLUGIN_OPTION_" + re.sub(r"\W", "_", key).upper()] = value
        if places.env_file:
            env["CLAUDE_ENV_FILE"] = places.env_file
        effort = event.payload.get("effort")
        if isinstance(effort, dict) and "level" in effort:
            env["CLAUDE_EFFORT"] = as_variable(effort["level"])
        return env

    def shell(self, hook: Hook, command: str) -> tuple[str, ...]:
        wanted = hook.fields.get("shell")
        if wanted == "powershell":
            return "pwsh", "-NoProfile", "-Command", command
        return ("bash", "-c", command) if wanted == "bash" else super().shell(hook, command)


def claude_paths(places: Places) -> dict[str, str]:
    return {"CLAUDE_PROJECT_DIR": places.project, **plugin_paths(places, "CLAUDE_")}


def is_reply(output: Output) -> bool:
    """Whether the output is meant for the agent, unlike a tool's own report in JSON."""
    return output.document is not None and not _REPLY_KEYS.isdisjoint(output.document)


def _matches(matcher: str, names: tuple[str, ...], event: Event) -> bool:
    if event.name == "FileChanged" and names[0] in matcher.split("|"):
        return True
    return matching.matches_name(matcher, names)


def _check_shell_form(hook: Hook) -> None:
    if hook.args is None and "${user_config." in hook.command:
        fix = 'Use "args", or the variable CLAUDE_PLUGIN_OPTION_<KEY>.'
        raise InputError("${user_config.KEY} can't be used in a shell command.", fix)
