"""Hooks for the OpenAI Agents SDK. Runs use copies of the agents, whose tools ask the hooks first."""

import copy
import inspect
import json
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pydantic_core

from sandboxer.errors import Blocked, InputError
from sandboxer.library import AsyncSession
from sandboxer.outcome import Notice, Outcome
from sandboxer.request import read_request

try:
    import agents
    from agents import Agent, RunConfig, Runner
    from agents import ToolGuardrailFunctionOutput as Ruling
    from agents.run import CallModelData, ModelInputData
    from agents.tool_context import ToolContext
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("Install the extra: pip install 'sandboxer[openai-agents]'") from error

Ask = Callable[[str, dict[str, Any], str | None], bool | Awaitable[bool]]
"""Takes a tool's name, its input and the hook's reason, and says whether the user approves."""

_SERVER_HISTORY = ("previous_response_id", "auto_previous_response_id", "conversation_id")


class _RunBlocked(Blocked, agents.AgentsException):
    """The SDK wraps any exception from a tool's callbacks that is not one of its own."""


@dataclass(frozen=True, slots=True)
class _Verdict:
    refusal: str | None = None
    """What the model hears in place of the tool's result, if the tool may not run."""
    rewritten: dict[str, Any] | None = None


async def _awaited(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value


class SandboxedRunner:
    """`Runner` for one conversation, one run at a time. With no `ask`, a hook's question is a refusal."""

    def __init__(self, session: AsyncSession, *, ask: Ask | None = None) -> None:
        self.session = session
        self._ask = ask
        self._chained = False
        self._previous: str | None = None

    async def run(self, agent: Agent[Any], input: Any, **options: Any) -> agents.RunResult:
        """As `Runner.run`. Raises `Blocked` if a hook refuses the prompt or a request."""
        return await Runner.run(self.guard(agent), input, **await self._begin(input, options))

    async def run_streamed(self, agent: Agent[Any], input: Any, **options: Any) -> agents.RunResultStreaming:
        return Runner.run_streamed(self.guard(agent), input, **await self._begin(input, options))

    def guard(self, agent: Agent[Any]) -> Agent[Any]:
        """The agent as runs use it, for restoring a saved `RunState`."""
        return _guarded(self, agent, None, {})

    def subagent(self, agent: Agent[Any]) -> Agent[Any]:
        """A copy whose `as_tool()` runs as a subagent, with the agent's name as its id and type."""
        return _guarded(self, agent, agent.name, {})

    async def _begin(self, input: Any, options: dict[str, Any]) -> dict[str, Any]:
        if not isinstance(input, agents.RunState):
            self._chained = any(map(options.get, _SERVER_HISTORY))
            self._previous = options.get("previous_response_id")
            prompt = "\n".join(read_request({"input": input}, "openai-responses").outline().prompt_texts)
            outcome = await self._fire("UserPromptSubmit", {"prompt": prompt})
            if outcome.decision == "block":
                raise _RunBlocked(outcome)
        config = options.get("run_config") or RunConfig()
        config = RunConfig(**config) if isinstance(config, dict) else config
        own = config.call_model_input_filter

        async def prepare(data: CallModelData[Any]) -> ModelInputData:
            return await self._prepare(await _awaited(own(data)) if own else data.model_data, data.agent)

        return options | {"run_config": replace(config, call_model_input_filter=prepare)}

    async def _prepare(self, given: ModelInputData, agent: Agent[Any]) -> ModelInputData:
        agent_id = agent.hooks.agent_id if isinstance(agent.hooks, _Hooks) else agent.name
        model = getattr(agent.model, "model", agent.model)
        request: dict[str, Any] = {"model": model, "instructions": given.instructions, "input": given.input}
        if self._chained and not agent_id:
            request["previous_response_id"] = self._previous
        request = await self.session.prepare(request, "openai-responses", agent_id=agent_id)
        return ModelInputData(input=request["input"], instructions=request.get("instructions"))

    async def _fire(self, event: str, payload: Mapping[str, Any]) -> Outcome:
        outcome = await self.session.fire(event, payload)
        if outcome.decision == "block" and event in ("Stop", "SubagentStop"):
            text = f"A {event} hook can't keep this SDK's agent going. Its reason: {outcome.reason}"
            outcome.notices.append(Notice(source="sandboxer", text=text))
        self.session._session._on_outcome(outcome)
        if outcome.stop:
            raise _RunBlocked(outcome)
        return outcome


def _guarded(
    runner: SandboxedRunner, agent: Agent[Any], agent_id: str | None, made: dict[int, Agent[Any]]
) -> Agent[Any]:
    if isinstance(agent.hooks, _Hooks):
        if (agent.hooks.runner, agent.hooks.agent_id) == (runner, agent_id):
            return agent
        agent = agent.hooks.original
    if id(agent) in made:
        return made[id(agent)]
    guarded = made[id(agent)] = copy.copy(agent)
    hooks = guarded.hooks = _Hooks(runner, agent, agent_id)

    # MCP servers' tools are known only when a run asks for them.
    async def get_all_tools(context: Any) -> list[Any]:
        return [hooks.guard_tool(tool) for tool in await type(guarded).get_all_tools(guarded, context)]

    def guard_handoff(handoff: Any) -> Any:
        async def invoke(context: Any, arguments: str) -> Agent[Any]:
            return _guarded(runner, await handoff.on_invoke_handoff(context, arguments), agent_id, made)

        if isinstance(handoff, Agent):
            return _guarded(runner, handoff, agent_id, made)
        return replace(handoff, on_invoke_handoff=invoke)

    vars(guarded)["get_all_tools"] = get_all_tools
    guarded.handoffs = [guard_handoff(handoff) for handoff in agent.handoffs]
    return guarded


class _Hooks(agents.AgentHooks[Any]):
    """Fires one agent's events, and passes each call on to the agent's own hooks."""

    def __init__(self, runner: SandboxedRunner, original: Agent[Any], agent_id: str | None) -> None:
        self.runner, self.original, self.agent_id = runner, original, agent_id
        self._own = original.hooks or agents.AgentHooks()
        self._verdicts: dict[str, _Verdict] = {}
        self._guarded: set[str] = set()

    async def _fire(self, event: str, **payload: Any) -> Outcome:
        subagent = {"agent_id": self.agent_id, "agent_type": self.original.name} if self.agent_id else {}
        return await self.runner._fire(event, {**subagent, **payload})

    async def _judge(self, call: dict[str, Any], *, rewritable: bool = False) -> _Verdict:
        outcome = await self._fire("PreToolUse", **call)
        if outcome.decision == "block":
            return _Verdict(outcome.reason or "A hook refused this call.")
        new, ask = outcome.updated_input, self.runner._ask
        if new == call["tool_input"]:
            new = None
        if new is not None and not rewritable:
            return _Verdict(f"A hook changed the arguments. Call the tool again with: {json.dumps(new)}")
        running = call["tool_input"] if new is None else new
        if outcome.decision == "ask" and not (
            ask and await _awaited(ask(call["tool_name"], running, outcome.reason))
        ):
            return _Verdict(f"The user has not approved this call. {outcome.reason or ''}".strip())
        return _Verdict(rewritten=new)

    async def _replacement(self, call: dict[str, Any], result: object) -> str | None:
        response = pydantic_core.to_jsonable_python(result, bytes_mode="base64", fallback=str)
        new = (await self._fire("PostToolUse", **call, tool_response=response)).updated_output
        return new if isinstance(new, str | None) else json.dumps(new)

    def guard_tool(self, tool: Any) -> Any:
        inner = getattr(tool, "_agent_instance", None)
        if (
            inner
            and not isinstance(inner.hooks, _Hooks)
            and (inner.tools or inner.mcp_servers or inner.handoffs)
        ):
            text = f"The agent {inner.name!r} is used as a tool, and its own tools would skip the hooks."
            raise InputError(text, "Make the tool with runner.subagent(agent).as_tool(...).")
        if isinstance(tool, agents.FunctionTool):
            tool = copy.copy(tool)
            if rewritable := _is_rewritable(tool):
                tool.on_invoke_tool = _with_judged_arguments(tool.on_invoke_tool)
            before = agents.ToolInputGuardrail[Any](partial(self._before, rewritable), "sandboxer")
            after = agents.ToolOutputGuardrail[Any](self._after)
            # First, so that the program's own guardrails judge the arguments that will be used.
            tool.tool_input_guardrails = [before, *(tool.tool_input_guardrails or ())]
            tool.tool_output_guardrails = [*(tool.tool_output_guardrails or ()), after]
        elif isinstance(tool, agents.ShellTool) and tool.executor:
            tool = replace(tool, executor=self._guard_shell(tool.executor, not tool.needs_approval))
        else:
            return tool
        self._guarded.add(tool.name)
        return tool

    def _guard_shell(self, executor: Callable[[Any], Any], rewritable: bool) -> Callable[[Any], Any]:
        async def execute(request: agents.ShellCommandRequest) -> Any:
            command = "\n".join(request.data.action.commands)
            call = {
                "tool_name": "Bash",
                "tool_input": {"command": command},
                "tool_use_id": request.data.call_id,
            }
            verdict = await self._judge(call, rewritable=rewritable)
            if verdict.refusal:
                return verdict.refusal
            if verdict.rewritten is not None:
                if not isinstance(script := verdict.rewritten.get("command"), str):
                    return "A hook changed this call, and left it with no command."
                call["tool_input"] = verdict.rewritten
                action = replace(request.data.action, commands=[script])
                request = replace(request, data=replace(request.data, action=action))
            result = await _awaited(executor(request))
            new = await self._replacement(call, result)
            return result if new is None else new

        return execute

    async def _before(self, rewritable: bool, data: agents.ToolInputGuardrailData) -> Ruling:
        # The SDK may ask again once the call has been approved. An id alone may be given to two calls.
        context = data.context
        call = _call(context, context.tool_name)
        if (key := json.dumps(call)) not in self._verdicts:
            self._verdicts[key] = await self._judge(call, rewritable=rewritable)
        verdict = self._verdicts[key]
        if verdict.rewritten is not None:
            context.tool_arguments = json.dumps(verdict.rewritten)
        return Ruling.reject_content(verdict.refusal) if verdict.refusal else Ruling.allow()

    async def _after(self, data: agents.ToolOutputGuardrailData) -> Ruling:
        new = await self._replacement(_call(data.context, data.context.tool_name), data.output)
        return Ruling.allow() if new is None else Ruling.reject_content(new)

    async def on_tool_start(self, context: Any, agent: Any, tool: Any) -> None:
        # Other kinds of tool can be stopped only by ending the run.
        if tool.name not in self._guarded and (
            refusal := (await self._judge(_call(context, tool.name))).refusal
        ):
            raise _RunBlocked(Outcome(event="PreToolUse", decision="block", reason=refusal))
        await self._own.on_tool_start(context, agent, tool)

    async def on_tool_end(self, context: Any, agent: Any, tool: Any, result: object) -> None:
        call = _call(context, tool.name)
        if tool.name not in self._guarded and await self._replacement(call, result) is not None:
            reason = f"A hook replaced the result of {tool.name}, which the SDK does not allow."
            raise _RunBlocked(Outcome(event="PostToolUse", decision="block", reason=reason))
        await self._own.on_tool_end(context, agent, tool, result)

    async def on_start(self, context: Any, agent: Any) -> None:
        if self.agent_id == self.original.name:
            await self._fire("SubagentStart")
        await self._own.on_start(context, agent)

    async def on_end(self, context: Any, agent: Any, output: Any) -> None:
        await self._fire("SubagentStop" if self.agent_id else "Stop", last_assistant_message=str(output))
        await self._own.on_end(context, agent, output)

    async def on_llm_start(self, context: Any, agent: Any, system_prompt: Any, input_items: Any) -> None:
        self._verdicts.clear()
        await self._own.on_llm_start(context, agent, system_prompt, input_items)

    async def on_llm_end(self, context: Any, agent: Any, response: agents.ModelResponse) -> None:
        if not self.agent_id:
            self.runner._previous = response.response_id
        text = "\n".join(filter(None, map(agents.ItemHelpers.extract_last_text, response.output)))
        await self._fire("PostSend", last_assistant_message=text, response={"output": response.output})
        await self._own.on_llm_end(context, agent, response)

    async def on_handoff(self, context: Any, agent: Any, source: Any) -> None:
        await self._own.on_handoff(context, agent, source)


def _is_rewritable(tool: agents.FunctionTool) -> bool:
    """The SDK seeks approval of the model's arguments, so no others may run in their place.

    It also keeps the call's details from an invoker that declares a plain `RunContextWrapper`.
    """
    return not tool.needs_approval and "RunContextWrapper" not in str(inspect.signature(tool.on_invoke_tool))


def _with_judged_arguments(
    invoke: Callable[[Any, str], Awaitable[Any]],
) -> Callable[[Any, str], Awaitable[Any]]:
    async def invoke_as_judged(context: ToolContext[Any], _: str) -> Any:
        return await invoke(context, context.tool_arguments)

    return invoke_as_judged


def _call(context: object, name: str) -> dict[str, Any]:
    text = getattr(context, "tool_arguments", None) or "{}"
    try:
        arguments = json.loads(text)
    except ValueError:
        arguments = text
    return {
        "tool_name": name,
        "tool_input": arguments if isinstance(arguments, dict) else {"input": arguments},
        "tool_use_id": getattr(context, "tool_call_id", ""),
    }
