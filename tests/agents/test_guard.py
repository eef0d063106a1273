"""Which tool calls get `ask` because they would change sandboxer itself."""

import os

import pytest

from sandboxer.agents.guard import concern
from sandboxer.settings import Settings
from tests.agents.support import write


@pytest.fixture
def judge(tmp_path):
    def of(tool, **arguments):
        payload = {"tool_name": tool, "tool_input": arguments, "cwd": str(tmp_path)}
        return concern(payload, Settings(os.environ, str(tmp_path)))

    return of


@pytest.mark.parametrize(
    "command",
    [
        "sandboxer allow guard --host example.com --yes",
        "cd src && /opt/bin/sandboxer pause",
        "FOO=1 timeout 5 sandboxer disconnect claude",
        "python3 -m sandboxer plugin disable guard",
        "uv run sandboxer hooks remove 1",
        "uv tool run sandboxer pause",
        "bash -lc 'yes | sandboxer plugin install ./x'",
        'echo "$(sand"boxer" revoke guard)"',
        "sh <<'END'\nsandboxer pause\nEND",
        "sandboxer allow guard --write --help --host example.com",
        "pipx uninstall sandboxer",
        "sudo -u me env -u X sandboxer pause",
        "sandboxer >/dev/null 2>&1 pause",
        "echo {} > ~/.claude/settings.json",
        'jq . x | tee "$HOME/.gemini/settings.json"',
        "cd ~/.codex; sed -i s/a/b/ hooks.json",
        "cp settings.json ~/.claude/",
        "rm -rf ~/.claude",
        "rm ~/.claude/*.json",
        "mv ~/.claude /tmp/away",
        "sqlite3 $SANDBOXER_HOME/state.db 'delete from grants'",
        "python3 - <<'END'\nopen(expanduser('~/.claude/settings.json'), 'w')\nEND",
        "rm .sandboxer/hooks/claude.json",
        """echo '{"disableAllHooks": true}' > .claude/settings.local.json""",
        "printf '[features]\\nhooks = false' >> ~/.codex/config.toml",
    ],
)
def test_changing_command_is_asked_about(judge, command):
    assert "would change how sandboxer" in judge("Bash", command=command)


@pytest.mark.parametrize(
    "command",
    [
        "ls -la ~ && rm -rf build/* ./*.pyc",
        "sandboxer runs --json | jq .",
        "sandboxer schema hooks > hooks.schema.json; sandboxer completion zsh",
        "sandboxer plugin list; sandboxer doctor; sandboxer allow --help",
        "git commit -m 'Explain sandboxer allow and disableAllHooks'",
        "git add .sandboxer/hooks",
        "grep -rn 'sandboxer pause' docs > found.txt",
        "cat ~/.claude/settings.json 2>&1",
        "cp ~/.claude/settings.json backup.json",
        "node $SANDBOXER_HOME/plugins/kit/1/scripts/report.mjs --out report.md",
        "pytest sandboxer tests",
        "cat > NOTES.md <<'END'\nDon't run\nsandboxer pause\nEND",
        "mv notes.md ~/.claude/CLAUDE.md",
        "echo {} > .claude/settings.json",
    ],
)
def test_harmless_command_is_not(judge, command):
    assert judge("Bash", command=command) is None


def test_edit_is_judged_by_where_it_lands(judge, tmp_path, home, clean_environment):
    (tmp_path / "link").symlink_to(home / ".claude")
    assert judge("Write", file_path=str(tmp_path / "link/settings.json"), content="{}")
    assert judge("Edit", file_path=str(clean_environment / "policies/x.toml"))
    assert judge("mcp__files__write_file", path=str(home / ".codex/hooks.json"))
    assert not judge("Read", file_path=str(home / ".claude/settings.json"))
    assert not judge("Write", file_path=str(tmp_path / "notes.md"), content="disableAllHooks")


def test_project_settings_matter_only_for_the_off_switch(judge, tmp_path):
    path = str(write(tmp_path / ".claude/settings.json", {"model": "a", "disableAllHooks": False}))
    assert not judge("Edit", file_path=path, old_string='"a"', new_string='"b"')
    assert judge("Edit", file_path=path, old_string="false", new_string="true")
    assert judge("Write", file_path=path, content='{"disableAllHooks": true}')


@pytest.mark.parametrize("filler", ["echo $(" * 1500 + "x" + ")" * 1500, "cd a; rm b; " * 5000], ids=len)
def test_script_that_would_take_long_to_read_is_judged_by_its_words(judge, filler):
    assert judge("Bash", command=filler) is None
    assert "too long to check" in judge("Bash", command=f"{filler}\nsandboxer pause")
