"""The official clients send what was built, with their own reply objects in the history."""

import anthropic
import openai
import pytest
from google import genai
from google.genai import types

from tests.conversations.talk import added, run, say, user
from tests.request.loopback import serving


@pytest.fixture
def talk(project, bubblewrap):
    """Sends a prompt and then a tool's result, and gives the two bodies that arrived."""
    sayings = (say(event, event) for event in ("SessionStart", "UserPromptSubmit", "PostToolUse"))
    project.lyna(*sayings, run("PreSend", "grep -q Hello || exit 2"))
    session = project.box.session("talk")

    def two_requests(api, reply, connect, first, second):
        with serving(lambda _: reply) as server:
            send = connect(server.url)
            session.fire("UserPromptSubmit", {"prompt": "Hello"})
            response = send(**session.prepare(first, api))
            session.fire("PostToolUse")
            send(**session.prepare(session.prepare(second(response), api), api))
        return server.bodies

    return two_requests


def test_anthropic(talk):
    call = {"type": "tool_use", "id": "t", "name": "Edit", "input": {}}
    result = user([{"type": "tool_result", "tool_use_id": "t", "content": "ok"}])
    request = {"model": "m", "max_tokens": 9, "system": anthropic.omit, "messages": [user("Hello")]}
    one, two = talk(
        "anthropic",
        {"role": "assistant", "content": [call]},
        lambda url: anthropic.Anthropic(base_url=url, api_key="none").messages.create,
        request,
        lambda it: (
            request | {"messages": [user("Hello"), {"role": "assistant", "content": it.content}, result]}
        ),
    )
    assert added(one["system"]) == ["SessionStart"] and two["system"] == one["system"]
    assert two["messages"][:2] == [*one["messages"], {"role": "assistant", "content": [call]}]
    assert [added(it) for it in two["messages"]] == [["UserPromptSubmit"], [], ["PostToolUse"]]


def test_openai_chat(talk):
    calls = [{"id": "t", "type": "function", "function": {"name": "Edit", "arguments": "{}"}}]
    result = {"role": "tool", "tool_call_id": "t", "content": "ok"}
    one, two = talk(
        "openai-chat",
        {"choices": [{"message": {"role": "assistant", "tool_calls": calls}}]},
        lambda url: openai.OpenAI(base_url=url, api_key="none").chat.completions.create,
        {"model": "m", "messages": [user("Hello")]},
        lambda it: {"model": "m", "messages": [user("Hello"), it.choices[0].message, result]},
    )
    assert two["messages"][:-1] == [*one["messages"], {"role": "assistant", "tool_calls": calls}, result]
    assert added(two) == ["SessionStart", "UserPromptSubmit", "PostToolUse"]


def test_openai_responses(talk):
    call = {"type": "function_call", "call_id": "t", "name": "Edit", "arguments": "{}"}
    result = {"type": "function_call_output", "call_id": "t", "output": "ok"}
    one, two = talk(
        "openai-responses",
        {"id": "r", "output": [call]},
        lambda url: openai.OpenAI(base_url=url, api_key="none").responses.create,
        {"model": "m", "input": "Hello"},
        lambda it: {"model": "m", "input": [user("Hello"), *it.output, result]},
    )
    assert added(one["instructions"]) == ["SessionStart"] and two["instructions"] == one["instructions"]
    assert two["input"][:-1] == [*one["input"], call, result]
    assert added(two["input"]) == ["UserPromptSubmit", "PostToolUse"]


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    ("system", "wrap"),
    [
        ("Mine.", lambda parts: parts),
        (types.Content(parts=[types.Part(text="Mine.")]), lambda parts: [types.UserContent(parts)]),
        (types.Part(text="Mine."), lambda parts: [parts]),
    ],
)
def test_gemini(talk, system, wrap):
    reply = {"role": "model", "parts": [{"functionCall": {"name": "Edit", "args": {}}}]}
    prompt = wrap(["Hello", types.Part.from_bytes(data=b"\xff\xd8", mime_type="image/jpeg")])
    result = wrap([types.Part.from_function_response(name="Edit", response={})])
    request = {"model": "m", "config": types.GenerateContentConfig(system_instruction=system, top_k=3)}
    clients = []

    def connect(url):
        clients.append(genai.Client(api_key="none", http_options={"base_url": url}))
        return clients[0].models.generate_content

    one, two = talk(
        "gemini",
        {"candidates": [{"content": reply}]},
        connect,
        request | {"contents": prompt},
        lambda it: request | {"contents": [*prompt, it.candidates[0].content, *result]},
    )
    assert request["config"].system_instruction is system
    assert added(one["systemInstruction"]) == ["SessionStart"] and "Mine." in str(one["systemInstruction"])
    assert (two["systemInstruction"], two["generationConfig"]) == (one["systemInstruction"], {"topK": 3})
    assert two["contents"][:2] == [*one["contents"], reply]
    assert [added(it) for it in two["contents"]] == [["UserPromptSubmit"], [], ["PostToolUse"]]
