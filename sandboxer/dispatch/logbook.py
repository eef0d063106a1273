"""Writing results to the run log, without the secrets that their hooks were given."""

from sandboxer.dispatch.result import Result
from sandboxer.errors import StoreError
from sandboxer.events import Event
from sandboxer.outcome import Notice, Run
from sandboxer.settings import Settings
from sandboxer.sites import Site
from sandboxer.store.runs import Circumstances, RunLog
from sandboxer.text import redacted

_REDACTED_FIELDS = (
    "stdout",
    "stderr",
    "detail",
    "instructions",
    "changed",
    "refused",
    "connections",
    "dropped",
)


def log_result(log: RunLog, result: Result, event: Event, site: Site, settings: Settings) -> None:
    run, plan = result.run, result.plan
    if not run:
        return
    when = Circumstances(
        result.started_at, site.key, event.session_id, event.name, site.show(str(result.hook.file))
    )
    run.detail = run.detail and site.show(run.detail)
    if plan:
        when.digest, when.image, when.policy = plan.digest, result.image, plan.policy.as_json
        if secrets := plan.secrets(settings):
            fields = run.model_dump()
            run = Run.model_validate(
                fields | redacted({name: fields[name] for name in _REDACTED_FIELDS}, secrets)
            )
    try:
        log.add(run, when)
    except StoreError as error:
        result.notices.append(
            Notice(source="sandboxer", text=f"A run was not logged: {error.message}", fix=error.fix)
        )
