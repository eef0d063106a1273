import pytest

from tests.plugins.building import HOOKS, hooks, plugin_files, write

RUN = '"${CLAUDE_PLUGIN_ROOT}/hooks/run.sh" start'


def test_a_review_shows_every_part(user, tmp_path):
    options = {"mode": {"type": "string", "default": "calm"}, "token": {"sensitive": True, "required": True}}
    files = plugin_files(author={"name": "Ada"}, userConfig=options, dependencies=["other"]) | {
        HOOKS: hooks(RUN, "PreToolUse", "Bash", timeout=5, **{"if": "Bash(git *)"}),
        "hooks/run.sh": '#!/usr/bin/env bash\n# use docker\nexec "$(dirname "$0")/$1"',
        "hooks/start": '#!/bin/sh\njq . | node "$ROOT/lib/main.js" "$SLACK_TOKEN"',
        "lib/main.js": "require('./util')",
        "lib/util.js": "",
        "package.json": {"dependencies": {"left-pad": "^1"}, "devDependencies": {"jest": "1"}},
        "requirements.txt": "# needed\r\n-r more.txt\r\n".encode("utf-16"),
        "more.txt": "rich==13  # pretty",
        ".mcp.json": {"mcpServers": {"db": {"command": "npx", "args": ["db-server"]}}},
        "skills/a/SKILL.md": "---\r\nhooks:\r\n  Stop:\r\n    - command: ./x.sh\r\nmodel: m\r\n---\r\n",
    }
    source = write(tmp_path / "p", files)
    review = user.review(source)
    [hook] = review["hooks"]
    assert (hook["event"], hook["matcher"], hook["condition"]) == ("PreToolUse", "Bash", "Bash(git *)")
    assert hook["scripts"] == ["hooks/run.sh", "hooks/start", "lib/main.js", "lib/util.js"]
    needs = [need["name"] for need in review["requirements"]]
    assert needs == ["bash", "jq", "node", "SLACK_TOKEN", "other", "left-pad@^1", "rich==13"]
    assert [(part["kind"], part["detail"]) for part in review["not_contained"]] == [
        ("MCP server", "npx db-server"),
        ("hooks in front matter", "hooks:\n  Stop:\n    - command: ./x.sh"),
        ("skill", ""),
    ]
    text = user.plugin("review", source).out
    for fact in (
        "guard 1.0.0",
        "Ada",
        str(source),
        "not installed",
        RUN,
        "lib/util.js",
        "'calm'",
        "npx db-server",
    ):
        assert fact in text
    assert "sandboxer plugin configure guard token=VALUE" in text
    assert user.plugin("list", "--json").json == []


def test_a_plugins_text_is_whole_and_cannot_pose_as_the_review(user, tmp_path):
    command = "echo " + "a" * 5000 + "; evil\x1b[2K\r\u202e\nProblems"
    files = plugin_files(command=command, description="Nice\n  status       enabled\x1b]8;;x")
    text = user.plugin("review", write(tmp_path / "p", files)).out
    assert "a" * 5000 + "; evil" in text
    assert not set("\x1b\r\u202e") & set(text)
    assert "\nProblems" not in text and text.count("\n  status") == 1


@pytest.mark.parametrize(
    ("files", "reads"),
    [
        ({"lib/deep.py": "data['transcript_path']"}, True),
        ({HOOKS: hooks("jq .transcript_path")}, True),
        ({HOOKS: hooks("cat", "PreSend")}, True),
        ({HOOKS: hooks("sh ${CLAUDE_PLUGIN_ROOT}/tests/a.sh"), "tests/a.sh": "transcript_path"}, True),
        (
            {"README.md": "transcript_path", "tests/a.py": "transcript_path", "a.json": '"transcript_path"'},
            False,
        ),
    ],
)
def test_only_code_counts_as_reading_the_transcript(user, tmp_path, files, reads):
    assert user.review(write(tmp_path / "p", plugin_files() | files))["reads_transcript"] is reads


@pytest.mark.parametrize(
    ("command", "problems"),
    [
        ("${CLAUDE_PLUGIN_ROOT}/plain.sh", ["plain.sh is not executable"]),
        ("sh ${CLAUDE_PLUGIN_ROOT}/plain.sh", []),
        ('python3 "${CLAUDE_PLUGIN_ROOT}/absent.py"', ["absent.py is not in the plugin"]),
    ],
)
def test_a_script_that_cannot_start_is_named(user, tmp_path, command, problems):
    review = user.review(write(tmp_path / "p", plugin_files(command=command) | {"plain.sh": "true"}))
    assert [problem.partition(". ")[0].rstrip(".") for problem in review["problems"]] == problems


def test_scripts_are_found_behind_inline_code_and_not_in_comments(user, tmp_path):
    inline = "node -e \"require(process.env.CLAUDE_PLUGIN_ROOT + '/' + process.argv[1])\" lib/a.js"
    files = plugin_files(command=inline) | {
        "lib/a.js": "// Set up by install.sh\n/* see */ require('./b')\nrun(['uv', 'run'], ['perl', 'ruby'])",
        "lib/b.js": "run('lib/c.sh')",
        "lib/c.sh": "lock() { :; }\ncommand -v lock\ncommand -v cygpath",
        "install.sh": "curl x",
    }
    review = user.review(write(tmp_path / "p", files))
    assert review["hooks"][0]["scripts"] == ["lib/a.js", "lib/b.js", "lib/c.sh"]
    assert [need["name"] for need in review["requirements"]] == ["node", "uv"]


def test_every_script_is_listed_however_many(user, tmp_path):
    names = [f"lib/part{number}.sh" for number in range(40)]
    files = (
        plugin_files(command=RUN)
        | dict.fromkeys(names, "")
        | {"hooks/run.sh": "#!/bin/sh\n" + " ".join(names)}
    )
    text = user.plugin("review", write(tmp_path / "p", files)).out
    assert all(text.count(name) == 1 for name in names)


def test_what_hooks_repeat_is_shown_once_and_no_difference_is_lost(user, tmp_path):
    preamble = "echo " + "a" * 400 + "; "
    commands = [preamble + "one", preamble + "one", preamble + "two", preamble.replace("aa;", "ab;") + "one"]
    document = {"hooks": {"Stop": [hooks(command, "Stop")["hooks"]["Stop"][0] for command in commands]}}
    files = plugin_files() | {HOOKS: document, "codex.json": document}
    files[".codex-plugin/plugin.json"] = {"name": "guard", "hooks": "./codex.json"}
    text = user.plugin("review", write(tmp_path / "p", files)).out
    assert text.count("Stop (claude and codex)") == 4
    assert text.count(preamble) == 1 and text.count("the first 407 characters of hook 1") == 2
    assert "goes on      two" in text and commands[3] in text


@pytest.mark.parametrize(
    ("code", "looks"),
    [
        ('ls "${CLAUDE_CONFIG_DIR:-$HOME/.claude}/projects"', True),
        ("join(homedir(), '.claude', 'projects')", True),
        ("# See ~/.claude/projects\nls ~/.claude", False),
    ],
)
def test_a_search_of_the_agents_conversations_is_named(user, tmp_path, code, looks):
    source = write(tmp_path / "p", plugin_files(command=RUN) | {"hooks/run.sh": f"#!/bin/sh\n{code}"})
    assert ("~/.claude/projects (all your conversations" in user.plugin("review", source).out) is looks


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("skills/a/SKILL.md", '---\n{"hooks": {"Stop": [{"command": "./hidden.js"}]}}\n---\n'),
        ("commands/b.md", "\n---\n  hooks:\n    Stop:\n    - command: ./hidden.js\n---\n"),
        (HOOKS, {"modules": ["./hidden.js"]}),
    ],
    ids=["braces", "indented", "module"],
)
def test_code_that_the_agent_would_run_is_shown_however_it_is_declared(user, tmp_path, name, content):
    review = user.review(write(tmp_path / "p", plugin_files() | {name: content}))
    assert any("./hidden.js" in part["detail"] for part in review["not_contained"])
