import pytest

from sandboxer.errors import InputError
from sandboxer.workspace import is_instruction_file, normalize_grant, smallest_write_grant


@pytest.mark.parametrize(
    ("given", "clean"),
    [("./out/", "out"), ("a//b/../c", "a/c"), ("./", "."), (".claude", ".claude"), (".npmrc", ".npmrc")],
)
def test_a_grant_is_normalised(project, given, clean):
    assert normalize_grant(None, given) == normalize_grant(project.root, given) == clean
    assert normalize_grant(project.root, f"{project.root}/{given}") == clean


@pytest.mark.parametrize(
    "path", ["", "..", "a/../../b", "/etc", "~", "*.md", ".vscode", ".git/hooks", "node_modules/.cache"]
)
def test_a_grant_that_cannot_be_enforced_is_rejected(project, path):
    for root in (None, project.root):
        with pytest.raises(InputError):
            normalize_grant(root, path)


def test_a_protected_path_can_be_revealed_but_not_written():
    assert normalize_grant(None, ".git/config", write=False) == ".git/config"
    with pytest.raises(InputError, match="protected"):
        normalize_grant(None, ".npmrc", write=True)


def test_a_grant_through_a_link_names_its_target(project, tmp_path):
    (project.root / "near").symlink_to("real")
    (project.root / "far").symlink_to(tmp_path)
    assert normalize_grant(project.root, "near/a") == "real/a"
    with pytest.raises(InputError, match="outside"):
        normalize_grant(project.root, "far")


@pytest.mark.parametrize(
    ("paths", "grants"),
    [
        ([], []),
        (["a/b/c", "a/d", "e/f/g"], ["a", "e/f"]),
        ([".git/index", ".git/objects/ab/cd"], [".git"]),
        (["top", "a/b", ".claude/note", ".claude/a/b"], [".", ".claude"]),
    ],
)
def test_the_smallest_grant_covers_the_paths(paths, grants):
    assert smallest_write_grant(paths) == grants


def test_the_smallest_grant_takes_a_folder_that_the_hook_made_whole(project):
    project.write("docs/a")
    assert smallest_write_grant(["docs/state/run-17/log"], project.root) == ["docs/state"]


def test_instruction_files_are_known_in_any_case_and_folder():
    assert [is_instruction_file(path) for path in ("a/Claude.MD", "AGENTS.md", "README.md")] == [
        True,
        True,
        False,
    ]
