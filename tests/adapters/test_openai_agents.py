"""The real SDK, against a mock of the Responses API."""

import asyncio
import json
import sys
from collections import Counter
from contextlib import AsyncExitStack

import agents
import openai
import pytest
from agents.mcp import MCPServerStdio
from agents.tool_context import ToolContext

from sandboxer import AsyncSandboxer, Blocked, InputError
from sandboxer.adapters.openai_agents import SandboxedRunner
from tests.conversations.talk import added, run, say
from tests.request.loopback import serving

GUARD = run("PreToolUse", "if grep -q force; then echo No force. >&2; exit 2; fi")
DONE = {
    "type": "message",
    "id": "m",
    "role": "assistant",
    "content": [{"type": "output_text", "text": "Done."}],
}


def call(name, **arguments):
    return {"type": "function_call", "name": name, "arguments": json.dumps(arguments)}


@pytest.fixture
def ran():
    return []


@pytest.fixture
def worker(ran):
    @agents.function_tool
    def git(command: str) -> str:
        ran.append(command)
        return "ok"

    return agents.Agent(name="worker", instructions="Mine.", model="m", tools=[git])


@pytest.fixture
def converse(project, bubblewrap):
    """Runs an agent, or what a function makes of the runner, and gives the requests that the mock saw."""

    def run_agent(agent, *calls, streamed=False, ask=None, **options):
        async def talk(url):
            provider = agents.OpenAIProvider(openai_client=openai.AsyncOpenAI(base_url=url, api_key="none"))
            options["run_config"] = agents.RunConfig(model_provider=provider, tracing_disabled=True)
            async with AsyncSandboxer(project.root) as box, AsyncExitStack() as stack:
                runner = SandboxedRunner(box.session("talk"), ask=ask)
                start = runner.run_streamed if streamed else runner.run
                first = agent(runner) if callable(agent) else agent
                for tools in first.mcp_servers:
                    await stack.enter_async_context(tools)
                result = await start(first, "Ship it", **options)
                if streamed:
                    [event async for event in result.stream_events()]
                for question in result.interruptions:
                    (saved := result.to_state()).approve(question)
                    saved = await agents.RunState.from_json(runner.guard(first), saved.to_json())
                    result = await start(first, saved, **options)
            assert result.final_output == "Done."

        def reply(body):
            number = len(server.bodies)
            item = calls[number - 1] if number <= len(calls) else None
            response = {"id": f"r{number}", "output": [{"call_id": f"c{number}", **item} if item else DONE]}
            event = json.dumps({"type": "response.completed", "response": response})
            return (200, "text/event-stream", f"data: {event}\n\n") if body.get("stream") else response

        agents.set_tracing_disabled(True)
        with serving(reply) as server:
            asyncio.run(talk(server.url))
        return server.bodies

    return run_agent


def outputs(body):
    return [item["output"] for item in body["input"] if "output" in item]


@pytest.mark.parametrize("streamed", [False, True])
def test_a_turn_runs_each_hook_once_and_obeys_it(project, converse, worker, ran, streamed):
    quiet = (
        run(event, "true") for event in ("SessionStart", "UserPromptSubmit", "PreSend", "PostSend", "Stop")
    )
    lint = run("PostToolUse", "echo E501; exit 1")
    project.lyna(say("SessionStart", "Standing."), say("UserPromptSubmit", "Rule."), GUARD, lint, *quiet)
    *_, last = converse(worker, call("git", command="force"), call("git", command="push"), streamed=streamed)
    assert (ran, outputs(last)) == (["push"], ["No force.", "ok"])
    assert last["instructions"].startswith("Mine.") and added(last["instructions"]) == ["Standing."]
    assert added(last["input"][1]) == ["Rule."] and "E501" in last["input"][-1]["content"]
    assert Counter(it.event for it in project.box.runs(99)) == {
        **dict.fromkeys(("SessionStart", "UserPromptSubmit", "PostToolUse", "Stop"), 1),
        "PreToolUse": 2,
        "PreSend": 3,
        "PostSend": 3,
    }
    assert not worker.hooks and not worker.tools[0].tool_input_guardrails


def test_a_history_on_the_server_gets_the_prompts_instructions_once(project, converse, worker):
    project.lyna(say("SessionStart", "Standing."), say("UserPromptSubmit", "Rule."))
    one, two = converse(worker, call("git", command="push"), auto_previous_response_id=True)
    assert (added(one["input"]), added(two), two["previous_response_id"]) == (["Rule."], ["Standing."], "r1")
    assert len(two["input"]) == 1


@pytest.mark.parametrize("event", ["UserPromptSubmit", "PreSend"])
def test_a_refused_prompt_or_request_raises(project, converse, worker, event):
    project.lyna(run(event, "echo Not now. >&2; exit 2"))
    with pytest.raises(Blocked, match="Not now"):
        converse(worker)


def test_a_hook_that_stops_the_agent_ends_the_run(project, converse, worker, ran):
    project.lyna(run("PreToolUse", """echo '{"continue": false, "stopReason": "Enough."}'"""))
    with pytest.raises(Blocked, match="Enough"):
        converse(worker, call("git", command="push"))
    assert not ran


@pytest.mark.parametrize(
    ("ask", "expected"), [(None, []), (lambda *_: False, []), (lambda *_: True, ["push"])]
)
def test_a_question_needs_a_yes(project, converse, worker, ran, ask, expected):
    project.lyna(run("PreToolUse", """echo '{"hookSpecificOutput": {"permissionDecision": "ask"}}'"""))
    converse(worker, call("git", command="push"), ask=ask)
    assert ran == expected


@pytest.fixture
def rewriter(project):
    """It is never content with its own result, so a call that is handed back would go round for ever."""
    new = '{hookSpecificOutput: {updatedInput: {command: ("nice " + .tool_input.command)}}}'
    seen = '{hookSpecificOutput: {updatedToolOutput: ("ran " + .tool_input.command)}}'
    project.lyna(run("PreToolUse", f"jq '{new}'"), run("PostToolUse", f"jq '{seen}'"))
    project.allow("--answer", "rewrite")


@pytest.mark.parametrize("streamed", [False, True])
def test_a_rewritten_input_is_what_guardrails_tool_and_later_hooks_get(
    converse, worker, ran, rewriter, streamed
):
    @agents.tool_input_guardrail
    def own(data):
        ran.append(json.loads(data.context.tool_arguments))
        return agents.ToolGuardrailFunctionOutput.allow()

    worker.tools[0].tool_input_guardrails = [own]
    *_, last = converse(worker, call("git", command="push"), streamed=streamed)
    assert (ran, outputs(last)) == ([{"command": "nice push"}, "nice push"], ["ran nice push"])


def test_a_shell_runs_the_rewritten_command(converse, ran, rewriter):
    shell = agents.ShellTool(executor=lambda request: ran.append(request.data.action.commands) or "ok")
    asked = {"type": "shell_call", "id": "s", "status": "completed", "action": {"commands": ["ls"]}}
    converse(agents.Agent(name="worker", model="m", tools=[shell]), asked)
    assert ran == [["nice ls"]]


def test_what_the_user_approved_is_not_swapped_for_a_rewritten_input(converse, worker, ran, rewriter):
    worker.tools[0].needs_approval = True
    (answer,) = outputs(converse(worker, call("git", command="push"))[-1])
    assert not ran and '{"command": "nice push"}' in answer


@pytest.mark.parametrize("wrap", [lambda agent: agent, agents.handoff])
def test_the_agent_of_a_handoff_is_guarded_too(project, converse, worker, ran, wrap):
    project.lyna(GUARD)
    front = agents.Agent(name="front", model="m", handoffs=[wrap(worker)])
    *_, last = converse(front, call("transfer_to_worker"), call("git", command="force"))
    assert (ran, outputs(last)[-1]) == ([], "No force.")


def test_an_agent_as_a_tool_is_a_subagent_or_is_refused(project, converse, worker, ran):
    project.lyna(GUARD, say("SubagentStart", "Sub."), say("UserPromptSubmit", "Rule."))

    def front(inner):
        return agents.Agent(name="front", model="m", tools=[inner.as_tool("work", "Works.")])

    calls = call("work", input="Go"), call("git", command="force")
    bodies = converse(lambda runner: front(runner.subagent(worker)), *calls)
    assert [added(body) for body in bodies] == [["Rule."], ["Sub."], ["Sub."], ["Rule."]]
    assert not ran
    with pytest.raises(InputError, match="subagent"):
        converse(front(worker), *calls)


def test_the_shell_tool_is_bash_to_hooks(project, converse, ran):
    project.lyna(GUARD | {"matcher": "Bash"})
    shell = agents.ShellTool(executor=lambda request: ran.extend(request.data.action.commands) or "ok")
    calls = ({"type": "shell_call", "action": {"commands": [it]}} for it in ("force", "push"))
    *_, last = converse(agents.Agent(name="worker", model="m", tools=[shell]), *calls)
    assert ran == ["push"] and "No force." in str(outputs(last)[0])


def test_a_block_on_another_kind_of_tool_ends_the_run(project, converse, ran):
    project.lyna(GUARD)
    tool = agents.CustomTool(name="raw", description="Runs.", on_invoke_tool=lambda _, text: ran.append(text))
    with pytest.raises(Blocked, match="No force"):
        item = {"type": "custom_tool_call", "name": "raw", "input": "force"}
        converse(agents.Agent(name="worker", model="m", tools=[tool]), item)
    assert not ran


def test_a_run_that_is_saved_for_approval_stays_guarded(project, converse, worker, ran):
    project.lyna(GUARD, run("UserPromptSubmit", "true"))
    worker.tools[0].needs_approval = True
    *_, last = converse(worker, call("git", command="force"))
    assert (ran, outputs(last)) == ([], ["No force."])
    assert [it.event for it in project.box.runs()] == ["PreToolUse", "UserPromptSubmit"]


def test_an_mcp_servers_tools_are_guarded(project, converse):
    program = """from mcp.server import MCPServer
server = MCPServer("git")
@server.tool()
def git(command: str) -> str:
    return f"ran {command}"
server.run()"""
    project.lyna(GUARD)
    tools = MCPServerStdio(
        {"command": sys.executable, "args": ["-c", program]}, client_session_timeout_seconds=60
    )
    agent = agents.Agent(name="worker", model="m", mcp_servers=[tools])
    refused, done = outputs(converse(agent, call("git", command="force"), call("git", command="push"))[-1])
    assert refused == "No force." and "ran push" in str(done)


def test_reused_call_id_borrows_no_verdict(project, bubblewrap, worker):
    project.lyna(GUARD)

    async def verdicts():
        async with AsyncSandboxer(project.root) as box:
            hooks = SandboxedRunner(box.session("talk")).guard(worker).hooks
            (guardrail,) = hooks.guard_tool(worker.tools[0]).tool_input_guardrails
            for command in ("push", "force"):
                arguments = json.dumps({"command": command})
                context = ToolContext(None, tool_name="git", tool_call_id="0", tool_arguments=arguments)
                yield (await guardrail.run(agents.ToolInputGuardrailData(context, worker))).behavior["type"]

    async def collect():
        return [verdict async for verdict in verdicts()]

    assert asyncio.run(collect()) == ["allow", "reject_content"]
