import pytest

from sandboxer.dialects.translation import each_to_claude, from_claude, input_from_claude, to_claude
from sandboxer.errors import InputError
from tests.dialects.support import hook, matches, stdin

PATCH = """*** Begin Patch
*** Add File: new.py
+print(1)
  *** Update File: src/a.py
@@ def f():
 keep
-old
+new
*** Delete File: .env
*** End Patch"""
ONE_EDIT = "*** Begin Patch\n*** Update File: /app/a\n@@\n-x\n+y\n*** End Patch\n"


def call(event, tool, arguments, **more):
    return {"hook_event_name": event, "cwd": "/app", "tool_name": tool, "tool_input": arguments, **more}


def test_a_patch_gives_a_claude_call_for_each_file():
    name, payloads = each_to_claude("codex", call("PreToolUse", "apply_patch", {"command": PATCH}))
    calls = [(payload["tool_name"], payload["tool_input"]["file_path"]) for payload in payloads]
    assert name == "PreToolUse"
    assert calls == [("Write", "/app/new.py"), ("Edit", "/app/src/a.py"), ("Edit", "/app/.env")]
    assert payloads[0]["tool_input"]["content"] == "print(1)\n"
    assert payloads[1]["tool_input"]["new_string"] == "keep\nnew"


def test_a_patch_goes_back_as_it_came_and_is_never_cut_down():
    _, payload = to_claude("codex", call("PreToolUse", "apply_patch", {"command": PATCH}))
    assert input_from_claude("codex", "Write", payload["tool_input"], "/app") == {"command": PATCH}
    with pytest.raises(InputError, match="several"):
        input_from_claude("codex", "Write", payload["tool_input"] | {"content": "2"}, "/app")


def test_a_rewritten_edit_becomes_a_new_patch():
    _, payload = to_claude("codex", call("PreToolUse", "apply_patch", {"command": ONE_EDIT}))
    rewritten = input_from_claude("codex", "Edit", payload["tool_input"] | {"new_string": "z"}, "/app")
    assert rewritten == {"command": ONE_EDIT.replace("+y", "+z")}


def test_geminis_names_translate_both_ways():
    arguments = {"file_path": "/app/a", "old_string": "x", "new_string": "y", "allow_multiple": True}
    name, payload = to_claude("gemini", call("BeforeTool", "replace", arguments | {"file_path": "a"}))
    assert (name, payload["tool_name"], payload["tool_input"]["replace_all"]) == ("PreToolUse", "Edit", True)
    assert input_from_claude("gemini", "Edit", payload["tool_input"], "/app") == arguments


def test_geminis_mcp_tools_and_shell_results_take_claudes_form():
    server = {"server_name": "my_db", "tool_name": "query"}
    _, payload = to_claude("gemini", call("BeforeTool", "mcp_my_db_query", {}, mcp_context=server))
    assert payload["tool_name"] == "mcp__my_db__query"
    _, payload = to_claude(
        "gemini", call("AfterTool", "run_shell_command", {}, tool_response={"llmContent": "ok"})
    )
    assert payload["tool_response"]["stdout"] == "ok"


def test_an_event_with_no_equivalent_is_refused():
    with pytest.raises(InputError, match="BeforeToolSelection"):
        to_claude("gemini", {"hook_event_name": "BeforeToolSelection"})


def test_a_hook_in_the_firing_agents_dialect_gets_the_native_payload():
    native = call("BeforeTool", "search_file_content", {"include": "*.py"}, transcript_path="/real")
    payload = to_claude("gemini", native)[1] | {"transcript_path": "/copy"}
    own = hook("gemini", "BeforeTool", matcher="^search_file_content$")
    assert matches(own, payload, agent="gemini", native=native)
    assert stdin(own, payload, agent="gemini", native=native) == native | {"transcript_path": "/copy"}
    assert stdin(hook("claude", "PreToolUse"), payload, agent="gemini", native=native)["tool_name"] == "Grep"


def test_field_that_gemini_ignores_cannot_hide_a_change_from_a_guard():
    arguments = {"file_path": "/app/x/../.env", "content": "KEY", "command": "nothing", "edits": []}
    native = {"hook_event_name": "BeforeTool", "cwd": "/app", "tool_name": "write_file"}
    _, payload = to_claude("gemini", native | {"tool_input": arguments})
    assert payload["tool_input"] == {"file_path": "/app/.env", "content": "KEY"}
    assert "Add File: /app/.env\n+KEY" in from_claude("codex", payload)["tool_input"]["command"]
