import os

import pytest

IDENTITY = "-c user.name=test -c user.email=test@example.com"


@pytest.mark.parametrize(
    "path",
    [
        *(
            ".gitmodules",
            ".config/git/config",
            ".husky/pre-commit",
            "lefthook.yml",
            ".pre-commit-config.yaml",
        ),
        *(
            ".claude/state.json",
            ".mcp.json",
            ".codex/config.toml",
            ".sandboxer/policy.toml",
            ".github/hooks/a",
        ),
        *("a/.vscode/tasks.json", ".envrc", ".zshrc", ".npmrc", ".yarnrc.yml", ".cargo/config.toml", ".env"),
        *("gradle/wrapper/gradle-wrapper.properties", "pyvenv.cfg", "a/__pycache__/a.pyc", "a/.git/HEAD"),
        *(".VSCode/tasks.json", ".v\u017fcode/tasks.json", ".g\u200cit/config", "a/.git"),
    ],
)
def test_a_protected_name_cannot_be_created(project, path):
    view = project.access(".")
    copy = project.copy_of(view)
    with view.run() as result:
        (copy / path).parent.mkdir(parents=True, exist_ok=True)
        (copy / path).write_text("x")
        (copy / "AGENTS.md").write_text("x")
    assert [refusal.path for refusal in result.refused] == [path]
    assert result.changed == project.listing() == os.listdir(copy) == ["AGENTS.md"]


def test_naming_an_agent_folder_opens_its_state_files_only(project):
    project.write(".claude/settings.json", "{}")
    script = "cd .claude; rm settings.json; mkdir skills; touch loop.local.md Settings.local.json skills/a"
    ran = project.hook(project.access(".claude"), script)
    assert ran.changed == [".claude/loop.local.md"]
    assert project.listing() == [".claude", ".claude/loop.local.md", ".claude/settings.json"]


def test_naming_the_git_folder_allows_a_commit_but_no_config(project):
    project.commit()
    project.write("a")
    script = f"git add a; git {IDENTITY} commit -m Saved; git config a.b c; touch .git/hooks/x .git/commondir"
    ran = project.hook(project.access(".git"), script)
    assert set(ran.refused) == {".git/config", ".git/hooks/x", ".git/commondir"}
    assert project.git("log", "-1", "--format=%s") + project.git("status", "--short") == "Saved\n"
    project.git("fsck")


def test_a_hook_cannot_reveal_a_secret_by_tracking_it(project):
    project.commit()
    project.write(".env", "secret")
    view = project.access(".git")
    ran = project.hook(view, f"git add .env; git {IDENTITY} commit -m Saved")
    assert ("track '.env'" in ran.refused[".git/index"], ran.changed) == (True, [])
    assert project.masked(view) == {".env"}


def test_what_git_config_and_protected_links_point_to_is_protected(project):
    project.commit()
    project.git("config", "core.hooksPath", "tools/hooks")
    project.git("config", "include.path", "../shared.cfg")
    project.write("scripts/check")
    (project.root / ".git/hooks/pre-commit").symlink_to("../../scripts/check")
    (project.root / ".mcp.json").symlink_to("step")
    (project.root / "step").symlink_to("servers.json")
    view = project.access(".")
    script = (
        "mkdir -p tools/hooks; echo | tee tools/hooks/a shared.cfg scripts/check servers.json ok; rm step"
    )
    ran = project.hook(view, script)
    assert set(ran.refused) == {"tools/hooks/a", "shared.cfg", "scripts/check", "servers.json", "step"}
    assert ran.changed == ["ok"]
    assert set(project.hook(view, "ln -s scripts tools; ln -s scripts .config").refused) == {
        "tools",
        ".config",
    }


def test_new_repositories_and_environments_are_refused(project):
    view = project.access(".")
    script = (
        "git init -q --bare b; git init -q n; mkdir -p e/bin node_modules/a; touch e/pyvenv.cfg e/bin/python"
    )
    assert project.hook(view, script).changed == project.listing() == []
    assert os.listdir(project.copy_of(view)) == []


def test_a_bare_repository_cannot_be_assembled_over_several_runs(project):
    view = project.access(".")
    assert project.hook(view, "mkdir -p r/objects r/refs").refused == {}
    assert list(project.hook(view, "echo 'ref: refs/heads/a' > r/HEAD").refused) == ["r/HEAD"]


@pytest.mark.parametrize(
    "target", ["/etc", "../..", "../away/x", "../.env", "../.git/config", "x/../..", "link"]
)
def test_a_link_that_leads_out_or_to_a_guarded_file_is_refused(project, tmp_path, target):
    project.write(".env")
    project.write("d/a")
    (project.root / "away").symlink_to(tmp_path)
    ran = project.hook(project.access("d"), f"ln -s {target} d/link; ln -s ../d/a d/fine")
    assert (ran.changed, list(ran.refused)) == (["d/fine"], ["d/link"])


def test_a_link_that_turns_another_outward_is_refused(project):
    (project.root / "existing").symlink_to("step/../a")
    assert list(project.hook(project.access("."), "ln -s . step").refused) == ["step"]


def test_special_and_setuid_files_are_refused(project):
    project.write("tool")
    view = project.access(".")
    assert set(project.hook(view, "mkfifo pipe; chmod u+s tool").refused) == {"pipe", "tool"}
    assert project.hook(view, "ls; test -u tool && echo setuid").stdout == "tool\n"


def test_a_file_whose_move_is_refused_is_not_lost(project):
    project.write("notes", "precious")
    project.hook(project.access("."), "mv notes .bashrc")
    assert (project.listing(), project.read("notes")) == (["notes"], "precious")


def test_endless_nesting_and_odd_names_are_survived(project):
    view = project.access(".")
    ran = project.hook(view, f"mkdir -p {'d/' * 1500}; touch \"$(printf 'bad\\377')\"")
    assert (ran.changed, len(ran.refused)) == (["bad\\xff"], 1)
    assert os.listdir(project.copy_of(view)) == project.listing() == ["bad\udcff"]


def test_naming_an_agent_folder_opens_no_script_at_any_depth(project):
    project.write(".claude/helpers/guard.cjs", "mine")
    script = "cd .claude; mkdir bin state; echo x | tee helpers/guard.cjs bin/lint state/count.json"
    assert project.hook(project.access(".claude"), script).changed == [".claude/state/count.json"]
