"""Events made up to suit a hook's matcher and `if`."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sandboxer.dialects import DIALECTS
from sandboxer.dialects.conditions import parse_rule
from sandboxer.errors import InputError
from sandboxer.events import EVENT_TYPES, make_event
from sandboxer.hooks import Hook

_PROMPT = "Add a test for the parser."
_ANSWER = "I added the test, and it passes."
_STEM = "sandboxer_sample"
# Badly laid out, so that a formatter has something to write.
_CONTENT = {".py": "x  =  1\n", ".js": "const x  =  1\n", ".ts": "const x  =  1\n", ".json": '{"x":   1}\n'}
_CONTENT |= {".go": "package  main\n", ".rs": "fn  main(){}\n", ".md": "#  Sample\n"}
_LANGUAGES = {"tsconfig.json": ".ts", "package.json": ".js", "go.mod": ".go", "Cargo.toml": ".rs"}
_MOST_TOOLS = 3
_VALUES = {
    "tool_name": "Bash Write Edit Read Glob Grep WebFetch WebSearch Agent MultiEdit mcp__sample__tool",
    "source": "startup resume clear compact",
    "reason": "other clear logout prompt_input_exit",
    "trigger": "manual auto init maintenance",
    "agent_type": "general-purpose Explore Plan",
    "notification_type": "permission_prompt idle_prompt",
}
_DETAILS = {
    "prompt": _PROMPT,
    "message": "The agent is waiting for you.",
    "tool_use_id": "toolu_sample",
    "agent_id": "agent-1",
    "task_id": "task-1",
    "task_subject": "Add a test",
    "compact_summary": _ANSWER,
    "error": "The command failed.",
    "name": "sample",
}


@dataclass(frozen=True, slots=True)
class Sample:
    event: str
    payload: dict[str, Any]
    file: tuple[str, str] | None = None
    """The path and content of a file that the event speaks of, and that should exist when it fires."""

    @property
    def subject(self) -> str:
        """What sets it apart from other events of its kind."""
        kind, arguments = EVENT_TYPES[self.event], self.payload.get("tool_input") or {}
        words = (
            self.payload.get(kind.match_field or ""),
            arguments.get("command") or arguments.get("file_path"),
        )
        return " ".join(str(word) for word in words if word)


def transcript(session_id: str, project: str) -> str:
    common = {"sessionId": session_id, "cwd": project, "timestamp": "2025-01-01T12:00:00.000Z"}
    turns = (("user", _PROMPT, "1", None), ("assistant", [{"type": "text", "text": _ANSWER}], "2", "1"))
    lines = (
        {
            "type": role,
            "uuid": own,
            "parentUuid": parent,
            "message": {"role": role, "content": content},
            **common,
        }
        for role, content, own, parent in turns
    )
    # Hooks search this with grep, for the very text that the agent writes.
    return "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines)


def selects(hook: Hook, sample: Sample, project: Path) -> bool:
    try:
        event = make_event(sample.event, sample.payload, cwd=str(project))
        return hook.event == event.name and DIALECTS[hook.dialect].matches(hook, event, str(project))
    except InputError:
        return False


def samples_for(hook: Hook, project: Path) -> list[Sample]:
    """One event that the hook wants or, for a hook on several tools, one for each of the first few."""
    if hook.event not in EVENT_TYPES:
        return []
    key = EVENT_TYPES[hook.event].match_field
    found: dict[object, Sample] = {}
    for sample in _candidates(hook, project):
        if selects(hook, sample, project):
            found.setdefault(sample.payload.get(key or ""), sample)
        if len(found) == (_MOST_TOOLS if key == "tool_name" else 1):
            break
    return list(found.values())


def _candidates(hook: Hook, project: Path) -> Iterator[Sample]:
    kind = EVENT_TYPES[hook.event]
    payload = {key: _DETAILS[key] for key, value in kind.defaults.items() if not value and key in _DETAILS}
    if kind.name in ("Stop", "SubagentStop"):
        payload["last_assistant_message"] = _ANSWER
    guesses = _instances(hook.matcher or "")
    if kind.match_field == "tool_name":
        yield from _tool_candidates(hook, payload, guesses, project)
    elif kind.match_field == "file_path":
        for file in (_file(project, name) for name in (*guesses, "*")):
            yield Sample(kind.name, payload | {"file_path": file[0]}, file)
    elif key := kind.match_field:
        for value in (kind.defaults.get(key), *_VALUES.get(key, "").split(), *guesses, "sample"):
            if value:
                yield Sample(kind.name, payload | {key: value})
    else:
        yield Sample(
            kind.name, payload | dict.fromkeys({"old_cwd", "new_cwd"} & set(kind.defaults), str(project))
        )


def _tool_candidates(
    hook: Hook, payload: dict[str, Any], guesses: list[str], project: Path
) -> Iterator[Sample]:
    try:
        tool, pattern = parse_rule(hook.fields["if"]) if hook.fields.get("if") else ("", "*")
    except InputError:
        return
    known = [(name, pattern) for name in _VALUES["tool_name"].split()]
    # Cursor's matchers may test the text of a command.
    as_commands = [("Bash", guess) for guess in guesses]
    guessed = [(name, pattern) for name in (*guesses, tool.replace("*", "sample")) if name]
    for group in ([*known, *as_commands], guessed):
        samples = [_tool_sample(hook.event, payload, name, wanted, project) for name, wanted in group]
        if any(selects(hook, sample, project) for sample in samples):
            yield from samples
            return


def _tool_sample(event: str, payload: dict[str, Any], tool: str, pattern: str, project: Path) -> Sample:
    path, content = _file(project, pattern)
    text = "" if pattern == "*" else pattern.removesuffix(":*").removesuffix(" *").replace("*", "sample")
    edit = {"old_string": "0", "new_string": "1"}
    inputs: dict[str, dict[str, Any]] = {
        "Bash": {"command": "git status" if text in ("", "git") else text},
        "Write": {"file_path": path, "content": content},
        "Edit": {"file_path": path, **edit},
        "MultiEdit": {"file_path": path, "edits": [edit]},
        "Read": {"file_path": path},
        "Glob": {"pattern": "*"},
        "Grep": {"pattern": "parse"},
        "WebFetch": {"url": f"https://{text.removeprefix('domain:') or 'example.com'}/", "prompt": _PROMPT},
        "WebSearch": {"query": _PROMPT},
        "Agent": {"prompt": _PROMPT, "description": "Add a test", "subagent_type": text or "general-purpose"},
    }
    arguments = inputs.get(tool, {})
    payload = payload | {"tool_name": tool, "tool_input": arguments}
    if "tool_response" in EVENT_TYPES[event].defaults:
        printed = {"stdout": "", "stderr": "", "interrupted": False}
        payload["tool_response"] = {"filePath": path} if "file_path" in arguments else printed
    return Sample(event, payload, (path, content) if "file_path" in arguments else None)


def _file(project: Path, glob: str) -> tuple[str, str]:
    """A path in the project that a glob covers, and content for it."""
    usual = next((ending for mark, ending in _LANGUAGES.items() if (project / mark).exists()), ".py")
    name = re.sub(r"\{([^,{}]*)[^{}]*\}|\[(\w)[^\[\]]*\]", r"\1\2", glob.replace("**/", ""))
    name = re.sub(r"(^|/)\*+$", rf"\1*{usual}", name)
    parts = [part for part in re.sub(r"\*+|\?", _STEM, name).split("/") if part not in ("", ".", "..")]
    path = project.joinpath(*parts or [_STEM])
    return str(path), _CONTENT.get(path.suffix, "sample\n")


def _instances(matcher: str) -> list[str]:
    """Texts that a matcher probably selects. Each is tried on the matcher before it is used."""
    text = re.sub(r"\\b|^\^|\$$|(?<=\|)\^|\$(?=\|)", "", matcher[:2000])
    text = re.sub(r"\\s[*+]?", " ", text)
    text = re.sub(r"(?:\.|\\w|\[[^\]]*\])[*+]", "sample", text)
    while (plain := re.sub(r"\((?:\?:)?([^()|]*)[^()]*\)\??", r"\1", text)) != text:
        text = plain
    names = (re.sub(r"\\(.)", r"\1", name).strip() for name in re.split("[|,]", text))
    return [name for name in names if name and name != "*"][:20]
