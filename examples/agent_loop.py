"""A small coding agent that fires each of Lyna's fifteen events.

    pip install anthropic
    ANTHROPIC_API_KEY=... python agent_loop.py MODEL "Add a licence" /compact "Now a changelog"

Run it in a project. Each prompt is a task, and `/compact` summarises the history.
"""

import sys
import uuid
from pathlib import Path

import anthropic

from sandboxer import Blocked, Sandboxer


def tool(name, description, *fields):
    properties = {field: {"type": "string"} for field in fields}
    schema = {"type": "object", "properties": properties, "required": list(fields)}
    return {"name": name, "description": description, "input_schema": schema}


TOOLS = [
    tool("Write", "Write a file in the project.", "file_path", "content"),
    tool("ChangeDirectory", "Move to a folder of the project.", "path"),
    tool("Agent", "Put a question to a subagent, which has no tools.", "prompt"),
]


class Agent:
    def __init__(self, session, model, root):
        self.session, self.model, self.root, self.cwd = session, model, root, root
        self.client, self.messages = anthropic.Anthropic(), []

    def fire(self, event, /, **payload):
        outcome = self.session.fire(event, {"cwd": str(self.cwd), **payload})
        for line in (*outcome.messages, *(f"{it.text} {it.fix or ''}" for it in outcome.notices)):
            print(f"{event}: {line!r}", file=sys.stderr)
        if outcome.stop:
            raise Blocked(outcome)
        return outcome

    def require(self, event, **payload):
        """Fire an event that must agree. Nobody is here to ask, so a question is a refusal."""
        outcome = self.fire(event, **payload)
        if outcome.decision in ("block", "ask"):
            raise Blocked(outcome)
        return outcome

    def send(self, messages, agent_id=None, **options):
        request = {"model": self.model, "max_tokens": 4096, "messages": messages, **options}
        # This fires PreSend, and adds the hooks' instructions.
        reply = self.client.messages.create(**self.session.prepare(request, "anthropic", agent_id=agent_id))
        text = "".join(block.text for block in reply.content if block.type == "text")
        self.fire("PostSend", agent_id=agent_id, last_assistant_message=text, response=reply)
        return reply, text

    def task(self, prompt):
        task = {"task_id": uuid.uuid4().hex, "task_subject": prompt}
        self.require("UserPromptSubmit", prompt=prompt)
        self.require("TaskCreated", **task)
        self.messages.append({"role": "user", "content": prompt})
        while True:
            reply, text = self.send(self.messages, tools=TOOLS)
            self.messages.append({"role": "assistant", "content": reply.content})
            if not (results := [self.use(block) for block in reply.content if block.type == "tool_use"]):
                self.require("TaskCompleted", **task)
                return text
            self.messages.append({"role": "user", "content": results})

    def use(self, block):
        call = {"tool_name": block.name, "tool_input": block.input, "tool_use_id": block.id}
        result = {"type": "tool_result", "tool_use_id": block.id}
        tools = {"Write": self.write, "ChangeDirectory": self.change_directory, "Agent": self.delegate}
        try:
            call["tool_input"] = self.require("PreToolUse", **call).updated_input or block.input
            output = tools[block.name](**call["tool_input"])
        except (Blocked, OSError, ValueError) as error:
            if isinstance(error, Blocked) and error.outcome.stop:
                raise
            return {**result, "content": str(error), "is_error": True}
        replaced = self.fire("PostToolUse", **call, tool_response=output).updated_output
        return {**result, "content": output if replaced is None else str(replaced)}

    def inside(self, name):
        path = (self.cwd / name).resolve()
        if any(part.startswith(".") for part in path.relative_to(self.root).parts):
            raise ValueError("Hidden files hold hooks and settings, and are off limits.")
        return path

    def write(self, file_path, content):
        path = self.inside(file_path)
        change = "change" if path.exists() else "add"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content)
        self.fire("FileChanged", file_path=str(path), event=change)
        return "Written."

    def change_directory(self, path):
        old, self.cwd = self.cwd, self.inside(path)
        self.fire("CwdChanged", old_cwd=str(old), new_cwd=str(self.cwd))
        return f"Now in {self.cwd}."

    def delegate(self, prompt):
        subagent = {"agent_id": uuid.uuid4().hex, "agent_type": "general"}
        self.fire("SubagentStart", **subagent)
        _, answer = self.send([{"role": "user", "content": prompt}], subagent["agent_id"])
        self.fire("SubagentStop", **subagent, last_assistant_message=answer)
        return answer

    def compact(self):
        self.require("PreCompact", trigger="manual")
        asking = [*self.messages, {"role": "user", "content": "Summarise the work so far."}]
        _, summary = self.send(asking, tools=TOOLS, tool_choice={"type": "none"})
        self.messages = [{"role": "user", "content": f"The work so far: {summary}"}]
        self.fire("PostCompact", trigger="manual", compact_summary=summary)
        return "Compacted."


def main(model, *prompts):
    with Sandboxer(".") as box:
        agent = Agent(box.session(uuid.uuid4().hex), model, Path.cwd().resolve())
        agent.fire("SessionStart")
        try:
            for prompt in prompts:
                print(agent.compact() if prompt == "/compact" else agent.task(prompt))
        except Blocked as refusal:
            sys.exit(f"Blocked: {refusal.reason}")
        finally:
            agent.fire("SessionEnd")


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
