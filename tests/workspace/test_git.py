import pytest


def targets(access):
    return [mount.target for mount in access.mounts()]


@pytest.mark.parametrize(
    ("start", "then"),
    [
        ((), "--refresh"),
        (("--object-format=sha256",), "--refresh"),
        ((), "--split-index"),
        ((), "--index-version=4"),
    ],
)
def test_tracked_secrets_stay_visible_until_untracked(project, start, then):
    project.git("init", "-q", *start)
    project.write(".env.example")
    project.write(".env")
    project.commit(".env.example")
    project.git("update-index", *then.split("="))
    view = project.access()
    assert project.masked(view) == {".env"}
    project.git("rm", "--cached", ".env.example")
    assert project.masked(view) == {".env", ".env.example"}


def test_asking_what_is_tracked_runs_nothing_that_the_repository_names(project, tmp_path):
    project.write(".env")
    project.commit(".env")
    project.git("config", "core.fsmonitor", f"touch {tmp_path}/ran; false")
    assert project.masked(project.access()) == set()
    assert not (tmp_path / "ran").exists()
    project.git("ls-files")
    assert (tmp_path / "ran").exists()


@pytest.mark.usefixtures("either_watcher")
def test_credentials_are_cleaned_from_configs_includes_and_reflogs(project):
    project.commit()
    view = project.access()
    assert project.masked(view) == set()
    project.git("remote", "add", "origin", "https://me:hunter2@example.com/a.git")
    project.git("remote", "add", "mirror", "ssh://git@example.com/a.git")
    project.git("config", "http.https://example.com/.extraHeader", "AUTHORIZATION: basic hunter2")
    project.git("config", "credential.helper", "!echo hunter2")
    project.git("config", "url.https://hunter2@example.com/.insteadOf", "ex:")
    project.git("config", "alias.odd", 'log "a;b" # c')
    project.git("config", "include.path", "../more")
    project.write("more", "[github]\r\n\ttoken = hunter2\r\n")
    project.git("update-ref", "refs/heads/pulled", "HEAD", "-m", "pull https://me:hunter2@example.com/a.git")
    project.git("init", "-q", "nested")
    project.git("-C", "nested", "remote", "add", "origin", "https://hunter2@example.com/b.git")
    done = project.sandboxed(view, "grep -rl hunter2 .; git remote get-url origin; git remote get-url mirror")
    assert done.stdout.split() == ["https://example.com/a.git", "ssh://git@example.com/a.git"]
    assert project.sandboxed(view, "git config alias.odd").stdout == 'log "a;b" # c\n'


def test_git_works_in_a_worktree_and_its_config_is_cleaned(project, open_project, tmp_path):
    project.write(".env.example")
    project.commit(".env.example")
    project.git("remote", "add", "origin", "https://hunter2@example.com/a.git")
    project.git("worktree", "add", "-b", "side", tmp_path / "side")
    side = open_project("side")
    done = side.sandboxed(side.access(), "git status -sb; git remote get-url origin")
    assert done.stdout == "## side\nhttps://example.com/a.git\n"


def test_git_works_in_a_submodule(project, open_project):
    library = open_project("library")
    library.write(".env.example")
    library.commit(".env.example")
    project.commit()
    project.git("submodule", "add", library.root, "lib")
    assert project.masked(project.access()) == set()
    module = open_project(project.root / "lib")
    assert targets(module.access()) == [str(module.root), f"{project.root}/.git/modules/lib"]
    assert module.sandboxed(module.access(), "git log --format=%s").stdout == "Add files\n"


def test_git_works_in_a_sub_folder_whose_siblings_stay_invisible(project, open_project):
    project.write("app/.env.example")
    project.write("other")
    project.commit(".")
    app = open_project(project.root / "app")
    done = app.sandboxed(app.access(), "git status --short .; git ls-files; ls ..")
    assert done.stdout.split() == [".env.example", "app"]


@pytest.mark.parametrize("trick", ["pointer", "worktree", "link", "commondir"])
def test_a_git_folder_that_does_not_point_back_is_not_mounted(project, open_project, tmp_path, trick):
    other = open_project("other")
    other.commit()
    other.git("worktree", "add", tmp_path / "side")
    if trick == "link":
        (project.root / ".git").symlink_to(other.root / ".git")
    elif trick == "commondir":
        project.write(".git", "gitdir: fake")
        project.write("fake/commondir", f"{other.root}/.git")
        project.write("fake/gitdir", f"{project.root}/.git")
    else:
        project.write(
            ".git", f"gitdir: {other.root}/.git" + ("/worktrees/side" if trick == "worktree" else "")
        )
    assert targets(project.access()) == [str(project.root)]


def test_a_repository_of_the_home_folder_is_not_mounted(project, open_project, monkeypatch):
    project.commit()
    monkeypatch.setenv("HOME", str(project.root))
    app = open_project(project.root / "app")
    assert targets(app.access()) == [str(app.root)]
