import json
from tempfile import TemporaryFile
from types import SimpleNamespace

import pytest

from sandboxer.cli.app import run
from sandboxer.cli.terminal import Terminal

LYNA = ".lyna_ai/hooks.json"
CLAUDE = ".claude/settings.json"
SETTINGS = """{
\t// Ours.
\t"permissions": {"allow": ["Bash(ls)"]},
\t"hooks": {
\t\t"PreToolUse": [{"matcher": "Bash", "hooks": [{"type": "command", "command": "guard é"}]}],
\t\t"Stop": [{"hooks": [{"type": "command", "command": "notify", "timeout": 5}]}],
\t},
}
""".replace("\n", "\r\n")


@pytest.fixture
def project(tmp_path):
    (tmp_path / "my app").mkdir()
    return tmp_path / "my app"


@pytest.fixture
def hooks(project, tmp_path):
    def command(*arguments):
        environ = {"HOME": str(tmp_path / "home"), "SANDBOXER_HOME": str(tmp_path / "state")}
        with TemporaryFile("w+") as out, TemporaryFile("w+") as err:
            code = run(
                ["hooks", *arguments], Terminal(environ, str(project), (0, out.fileno(), err.fileno()))
            )
            out.seek(0)
            err.seek(0)
            return SimpleNamespace(code=code, out=out.read(), err=err.read())

    return command


@pytest.fixture
def save(project):
    def write(name, text, encoding="utf-8"):
        (project / name).parent.mkdir(exist_ok=True)
        (project / name).write_bytes(text.encode(encoding))
        return project / name

    return write


def listed(hooks, *keys):
    return [tuple(row[key] for key in keys) for row in json.loads(hooks("list", "--json").out)["hooks"]]


def test_check_prints_a_row_an_entry_and_the_problems(hooks, save):
    entries = [
        {"event": "post tool use", "type": "command", "command": "lint", "timeout": 5},
        {"event": "PreSend", "type": "prompt", "command": "Be brief."},
        {"event": "Stop"},
    ]
    save("x.json", json.dumps({"hooks": entries}))
    result = hooks("check", "x.json", "--json")
    report = json.loads(result.out)
    assert (result.code, list(report)) == (0, ["hooks", "problems"])
    assert report["hooks"] == [
        {"event": "PostToolUse", "type": "command", "command": "lint", "timeout": 5},
        {"event": "PreSend", "type": "prompt", "command": "Be brief.", "timeout": 600},
    ]
    assert ["x.json: hooks[2]" in problem for problem in report["problems"]] == [True]


@pytest.mark.parametrize(("dialect", "seconds"), [("claude", 600), ("gemini", 0.6)])
def test_check_gives_timeouts_in_seconds(hooks, save, dialect, seconds):
    save("x.json", '{"hooks": {"SessionStart": [{"hooks": [{"command": "a", "timeout": 600}]}]}}')
    report = json.loads(hooks("check", "x.json", "--dialect", dialect, "--json").out)
    assert report["hooks"][0]["timeout"] == seconds


def test_check_fails_on_a_file_that_cannot_be_read(hooks, save):
    save("x.json", '{"hooks": [\n}')
    result = hooks("check", "x.json")
    assert (result.code, "line 2" in result.err) == (1, True)


def test_a_hooks_text_reaches_the_terminal_as_text(hooks, save):
    save(LYNA, json.dumps({"hooks": [{"event": "Stop\x1b[2J", "command": "\x1b]8;;x [bold]a"}]}))
    for result in hooks("list"), hooks("check", LYNA), hooks("remove", "1"):
        assert "[bold]a" in result.out
        assert "\x1b" not in result.out + result.err


def test_add_starts_a_project_and_never_repeats_a_hook(hooks):
    for _ in range(2):
        assert hooks("add", "post-tool-use", "bun run lint", "--matcher", "Edit", "--timeout", "9").code == 0
    assert hooks("add", "PreSend", "--prompt", "Be brief.").code == 0
    assert listed(hooks, "event", "type", "command", "matcher", "timeout") == [
        ("PostToolUse", "command", "bun run lint", "Edit", 9),
        ("PreSend", "prompt", "Be brief.", None, 600),
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["PostToolUs", "a"], "PostToolUse"),
        (["Stop"], "one text"),
        (["Stop", "a", "--prompt", "b"], "one text"),
        (["Stop", " "], 'no "command"'),
        (["Stop", "a", "--type", "http"], "no hook type"),
        (["Stop", "a", "--timeout", "nan"], "above 0"),
        (["Stop", "a", "--matcher", "Edit"], "nothing for a matcher"),
        (["PreToolUse", "a", "--matcher", "("], "regular expression"),
        (["Stop", "\udce9"], "UTF-8"),
    ],
)
def test_a_bad_hook_is_not_added(hooks, project, arguments, message):
    result = hooks("add", *arguments)
    assert (result.code, message in result.err, list(project.iterdir())) == (1, True, [])


def test_a_broken_file_is_never_touched(hooks, save):
    file = save(LYNA, '{"hooks": [{"event": "Stop"')
    for result in hooks("add", "Stop", "a"), hooks("remove", "1"):
        assert (result.code, "not valid JSON" in result.err) == (1, True)
    assert file.read_text() == '{"hooks": [{"event": "Stop"'


def test_switching_a_lyna_hook_changes_one_word(hooks, save):
    text = '{"hooks": [ // mine\n{"event":"Stop","command":"a","Enabled":true,"description":"A Bell"},\n]}'
    file = save(LYNA, text)
    assert hooks("disable", "bell").code == 0
    assert file.read_text() == text.replace("true", "false")
    hooks("enable", "1")
    assert file.read_text() == text


def test_disabling_a_claude_hook_says_what_it_cannot_do_and_is_undone_without_trace(hooks, save):
    file = save(CLAUDE, SETTINGS, "utf-16")
    assert "still runs" in hooks("disable", "guard").err
    assert listed(hooks, "enabled") == [(False,), (True,)]
    hooks("enable", "guard")
    assert file.read_bytes() == SETTINGS.encode("utf-16")


def test_remove_takes_the_emptied_group_and_nothing_else(hooks, save):
    file = save(CLAUDE, SETTINGS)
    assert hooks("remove", "1").code == 0
    kept = [line for line in SETTINGS.splitlines(keepends=True) if "guard" not in line]
    assert file.read_bytes().decode() == "".join(kept)


@pytest.mark.parametrize(
    ("which", "message"), [("n", "1, 2"), ("3", "no hook"), ("0", "no hook"), ("", "no hook")]
)
def test_an_unclear_choice_changes_nothing(hooks, which, message):
    hooks("add", "Stop", "lint")
    hooks("add", "Stop", "notify")
    result = hooks("remove", which)
    assert (result.code, message in result.err, len(listed(hooks))) == (1, True, 2)


def test_adding_a_hook_that_was_written_by_hand_or_disabled_makes_no_twin(project, hooks):
    text, file = '{"hooks": [{"event": "stop", "command": "make", "description": "Mine"}]}', project / LYNA
    file.parent.mkdir()
    file.write_text(text)
    assert "already" in hooks("add", "Stop", "make").out
    assert file.read_text() == text
    hooks("disable", "make")
    assert "hooks enable" in hooks("add", "Stop", "make").err
    assert file.read_text().count("make") == 1
