"""Running a package manager in a sandbox that sees one scratch folder and reaches only the registries."""

from sandboxer.dispatch import Call, Dispatcher
from sandboxer.errors import InputError
from sandboxer.mount import Mount
from sandboxer.plugins.dependencies import JOB_FOLDER, Job
from sandboxer.plugins.fetch.locations import shown
from sandboxer.policy.model import Layer
from sandboxer.sources.source import Package, Source

_LIMITS = {"memory": "2GiB", "temp": "1GiB", "cpus": 2, "timeout": 600, "max_timeout": 600}
_LINES_SHOWN = 12


def run_job(dispatcher: Dispatcher, call: Call, job: Job) -> None:
    """`call` has no project, so there is no workspace."""
    assert call.project is None
    empty = job.folder.with_name(f"{job.folder.name}-empty")
    empty.mkdir()
    source = Source(job.plugin, (), package=Package(empty, ""))
    grant = Layer.model_validate({"hosts": job.hosts, "limits": _LIMITS})
    with dispatcher.trial(call, source, grant, mounts=[Mount(str(job.folder), JOB_FOLDER, True)]) as trial:
        process = trial.execute(["/bin/sh", "-c", job.command], cwd=JOB_FOLDER, env=job.env).process
    if process.ending == "exited" and not process.code:
        return
    lines = shown(process.stderr.decode(errors="replace")).strip().splitlines()[-_LINES_SHOWN:]
    if refused := sorted({attempt.host for attempt in process.connections if not attempt.allowed}):
        lines.append(f"Only {', '.join(job.hosts)} can be reached, not {', '.join(refused)}.")
    ending = f"exit code {process.code}" if process.ending == "exited" else f"limit met: {process.ending}"
    raise InputError(
        "\n  | ".join([f"The packages in {job.label} could not be installed ({ending}).", *lines]),
        "Nothing was changed. For another registry, set npm_config_registry or PIP_INDEX_URL.",
    )
