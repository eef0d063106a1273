"""The examples in the README and the manual. Each page's blocks run in order, in one scratch project.

A word after a block's language, which readers don't see, marks what can't run here: `skip` for the whole
block, or `skip=TEXT` for its lines that hold TEXT.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from sandboxer.dialects import read_hook_file
from sandboxer.documents import parse_saved_json
from sandboxer.policy.files import read_layer
from tests.request.loopback import serving
from tests.support import SANDBOXER

TOP = Path(__file__).parents[1]
PAGES = [TOP / "README.md", *sorted((TOP / "docs").glob("*.md"))]
# Anything else, such as an installer, a server or a download, could reach beyond the scratch project.
HARMLESS = re.compile(
    r"(sandboxer (?!serve|ui|watch|login|image)|echo |export |cd |mkdir |eval \"\$\(sandboxer |#|$)"
)
REQUEST = {"model": "any", "max_tokens": 1, "messages": [{"role": "user", "content": "Fix the build"}]}
STOP_HOOK = {"hooks": {"Stop": [{"hooks": [{"type": "command", "command": "true"}]}]}}


def blocks(page):
    """Each fenced block's place, language, mark and text."""
    for token in MarkdownIt().parse(page.read_text()):
        if token.type == "fence":
            language, _, mark = token.info.partition(" ")
            yield f"{page.name}:{token.map[0] + 1}", language, mark, token.content


def model_reply(body):
    if "messages" in body:
        content = [{"type": "text", "text": "OK"}]
        return {"id": "1", "type": "message", "role": "assistant", "content": content, "usage": {}}
    content = [{"type": "output_text", "text": "OK", "annotations": []}]
    message = {"id": "1", "type": "message", "role": "assistant", "status": "completed", "content": content}
    return {"id": "1", "object": "response", "output": [message]}


@pytest.fixture
def reader(project, monkeypatch):
    """A project with the files that the examples name, and a stand-in for the models' APIs."""
    shutil.copytree(TOP / "examples/plugin", project.root / "examples/plugin")
    project.write("request.json", json.dumps(REQUEST))
    project.write("hooks/hooks.json", json.dumps(STOP_HOOK))
    monkeypatch.setenv("PATH", str(Path(SANDBOXER).parent), prepend=":")
    with serving(model_reply) as server:
        for maker in ("ANTHROPIC", "OPENAI"):
            monkeypatch.setenv(f"{maker}_BASE_URL", server.url)
            monkeypatch.setenv(f"{maker}_API_KEY", "none")
        monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
        monkeypatch.setenv("https_proxy", server.url)  # It refuses to tunnel, so nothing leaves.
        yield project


def run(project, where, *command):
    done = subprocess.run(
        command, cwd=project.root, env=os.environ, input="y\n" * 9, capture_output=True, text=True, timeout=60
    )
    assert done.returncode == 0, f"{where}\n{done.stdout}{done.stderr}"


def run_shell(project, where, text):
    lines = text.replace("\\\n", " ").splitlines()
    for line in lines:
        assert HARMLESS.match(line), f"{where}: mark the block with `skip`, since it runs: {line}"
    for name in set(re.findall(r"allow (my-plugin|formatter)", text)):
        project.command("plugin", "install", "./examples/plugin", "--name", name, "--yes")
    checked = (re.sub(r"(.*)# exits with (\d+)$", r"s=0; \1|| s=$?; test $s = \2", line) for line in lines)
    run(project, where, "bash", "-ec", "\n".join(checked))


def check_json(project, where, text):
    document = parse_saved_json(text, where)
    if isinstance(document, dict) and "hooks" in document:
        found = read_hook_file(project.write("../example/hooks.json", text))
        assert found.hooks and not found.problems, where


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_work(page, reader):
    for where, language, mark, text in blocks(page):
        if mark.startswith("skip="):
            text = "\n".join(line for line in text.splitlines() if mark.removeprefix("skip=") not in line)
        if language == "console":
            language, text = "sh", "\n".join(re.findall(r"^\$ (.*)", text, re.MULTILINE))
        if language == "sh" and mark == "skip":
            run(reader, where, "bash", "-nc", text)
        elif language == "python" and mark == "skip":
            compile(text, where, "exec")
        elif language == "sh":
            run_shell(reader, where, text)
        elif language == "python":
            run(reader, where, sys.executable, "-c", text)
        elif language == "json":
            check_json(reader, where, text)
        elif language == "toml" and mark != "skip":
            read_layer(reader.write("../example/policy.toml", text))


def test_most_examples_run():
    marks = [mark for page in PAGES for _, language, mark, _ in blocks(page) if language]
    assert marks.count("skip") < len(marks) / 2.5


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!\w+:|#)([^)#\s]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
