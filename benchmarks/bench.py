"""A scratch user with projects, plugins and a daemon, on one backend."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from sandboxer import Outcome, Sandboxer

COMMAND = str(Path(sys.executable).with_name("sandboxer"))
NO_OP = "cat >/dev/null"
PAYLOAD = {"session_id": "bench", "tool_name": "Bash", "tool_input": {"command": "git status"}}
STDIN = json.dumps({**PAYLOAD, "hook_event_name": "PreToolUse"}).encode()


class Bench:
    def __init__(self, backend: str, top: Path, stack: ExitStack) -> None:
        self.backend, self.top, self.stack = backend, top, stack
        kept = ("DOCKER_HOST", "DOCKER_CONTEXT", "SANDBOXER_IMAGE", "SSL_CERT_FILE", "XDG_RUNTIME_DIR")
        # The system's own interpreters: a version manager's shim would slow the host's side alone.
        self.environ = {name: os.environ[name] for name in kept if name in os.environ} | {
            "PATH": os.environ.get("BENCHMARK_PATH", "/usr/local/bin:/usr/bin:/bin"),
            "HOME": str(top / "home"),
            "LANG": "C.UTF-8",
            "SANDBOXER_HOME": str(top / "state"),
            "SANDBOXER_BACKEND": backend,
        }
        (top / "home").mkdir()
        stack.callback(self.cli, "stop")

    def project(self, name: str, command: str | None = NO_OP) -> Path:
        root = self.top / name
        (root / ".lyna_ai").mkdir(parents=True)
        hooks = [{"event": "PreToolUse", "type": "command", "command": command}] if command else []
        (root / ".lyna_ai/hooks.json").write_text(json.dumps({"hooks": hooks}))
        return root

    def box(self, project: Path) -> Sandboxer:
        return self.stack.enter_context(Sandboxer(project, environ=self.environ))

    def run(self, *command: object, stdin: bytes = b"", cwd: Path | None = None, **variables: str) -> bytes:
        environ = self.environ | variables
        done = subprocess.run(
            list(map(str, command)), input=stdin, capture_output=True, cwd=cwd or self.top, env=environ
        )
        if done.returncode:
            raise RuntimeError(f"{command} failed: {done.stderr.decode()}{done.stdout.decode()}")
        return done.stdout

    def cli(self, *arguments: object, stdin: bytes = b"", cwd: Path | None = None, **variables: str) -> bytes:
        return self.run(COMMAND, *arguments, stdin=stdin, cwd=cwd, **variables)

    def spawn(self) -> None:
        """The floor: the no-op hook with no sandbox."""
        subprocess.run(
            ["/bin/sh", "-c", NO_OP], input=STDIN, capture_output=True, env=self.environ, check=True
        )


@contextmanager
def scratch(backend: str) -> Iterator[Bench]:
    with tempfile.TemporaryDirectory(prefix="sandboxer-bench-") as top, ExitStack() as stack:
        yield Bench(backend, Path(top).resolve(), stack)


def ran(outcome: Outcome, count: int = 1) -> None:
    """A fast failure must not pass for a fast run."""
    if [run.status for run in outcome.runs] != ["ok"] * count:
        raise RuntimeError(f"The hook did not run as it should: {outcome}")
