"""Other ways to run the no-op hook in a sandbox. Each gives a callable, or None if it is not installed."""

import http.client
import json
import shutil
import socket
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import docker

from benchmarks.bench import NO_OP, STDIN, Bench
from sandboxer.sandbox.image import default_tag

INSTALLED = Path(__file__).parent.parent / ".cache/peers"
Way = Callable[[], object]


def image(bench: Bench) -> str:
    return bench.environ.get("SANDBOXER_IMAGE") or default_tag()


def docker_ways(bench: Bench) -> dict[str, Way]:
    client, program = docker.from_env(), shutil.which("docker")
    container = client.containers.run(image(bench), ["sleep", "infinity"], detach=True, network_mode="none")
    bench.stack.callback(container.remove, force=True)
    return {
        "the SDK's `exec_run`": lambda: container.exec_run(["sh", "-c", NO_OP]),
        "`docker exec`": lambda: bench.run(
            program, "exec", "-i", container.id, "sh", "-c", NO_OP, stdin=STDIN
        ),
    }


def docker_run(bench: Bench) -> None:
    bench.run(
        shutil.which("docker"),
        "run",
        "--rm",
        "-i",
        "--network=none",
        image(bench),
        "sh",
        "-c",
        NO_OP,
        stdin=STDIN,
    )


def bwrap(bench: Bench) -> Way:
    options = [
        "--unshare-all",
        "--ro-bind",
        "/",
        "/",
        "--proc",
        "/proc",
        "--dev",
        "/dev",
        "--tmpfs",
        "/tmp",
        "--chdir",
        "/",
    ]
    return lambda: bench.run("bwrap", *options, "sh", "-c", NO_OP, stdin=STDIN)


def swe_rex(bench: Bench) -> Way | None:
    """At its best: on loopback with no container, and called on a kept connection."""
    program = INSTALLED / "swerex/bin/swerex-remote"
    if not program.exists():
        return None
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [program, "--host", "127.0.0.1", "--port", str(port), "--auth-token", "benchmark"]
    quiet = subprocess.DEVNULL
    server = bench.stack.enter_context(
        subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=quiet, env=bench.environ)
    )
    bench.stack.callback(server.kill)
    connection = http.client.HTTPConnection("127.0.0.1", port)
    for _ in range(200):
        with suppress(ConnectionRefusedError):
            connection.connect()
            break
        time.sleep(0.1)
    body = json.dumps({"command": ["/bin/sh", "-c", NO_OP]}).encode()

    def execute() -> None:
        connection.request(
            "POST", "/execute", body, {"X-API-Key": "benchmark", "Content-Type": "application/json"}
        )
        if json.load(connection.getresponse())["exit_code"]:
            raise RuntimeError("SWE-ReX did not run the hook.")

    return execute


_RUNTIME_DRIVER = """
import { SandboxManager } from "@anthropic-ai/sandbox-runtime";
import { spawnSync } from "node:child_process";
import { createInterface } from "node:readline";
const filesystem = { denyRead: [], allowWrite: [], denyWrite: [] };
await SandboxManager.initialize({ network: { allowedDomains: [], deniedDomains: [] }, filesystem });
for await (const input of createInterface({ input: process.stdin })) {
  const command = await SandboxManager.wrapWithSandbox(process.argv[1]);
  console.log(spawnSync(command, { shell: true, input }).status);
}
await SandboxManager.reset();
process.exit();
"""


def sandbox_runtime(bench: Bench) -> Way | None:
    """As a library in a Node process that is already running."""
    if not (INSTALLED / "node_modules/@anthropic-ai/sandbox-runtime").exists():
        return None
    command = [shutil.which("node") or "node", "--input-type=module", "--eval", _RUNTIME_DRIVER, NO_OP]
    pipe = subprocess.PIPE
    driver = subprocess.Popen(command, stdin=pipe, stdout=pipe, cwd=INSTALLED, env=bench.environ, bufsize=0)
    bench.stack.enter_context(driver)
    bench.stack.callback(driver.communicate)

    def execute() -> None:
        driver.stdin.write(STDIN + b"\n")
        if driver.stdout.readline() != b"0\n":
            raise RuntimeError("sandbox-runtime did not run the hook.")

    return execute
