"""Writing results to the run log, without the secrets that their hooks were given."""

import json
import re
from typing import Any

from sandboxer.dispatch.result import Result
from sandboxer.errors import StoreError
from sandboxer.events import Event
from sandboxer.outcome import Notice, Run
from sandboxer.settings import Settings
from sandboxer.store.runs import Circumstances, RunLog

# A shorter value is a switch rather than a secret, and hiding it would garble the record.
_SHORTEST_SECRET = 4
_REDACTED_FIELDS = ("stdout", "stderr", "detail", "changed", "refused", "connections", "dropped")


def log_result(log: RunLog, result: Result, event: Event, project: str, settings: Settings) -> None:
    run, plan = result.run, result.plan
    if not run:
        return
    when = Circumstances(result.started_at, project, event.session_id, event.name, str(result.hook.file))
    if plan:
        when.digest, when.image, when.policy = plan.digest, result.image, plan.policy.as_json
        package = plan.source.package
        secrets = [
            *(settings.environ.get(name, "") for name in plan.policy.env),
            *(package.secrets if package else ()),
        ]
        if secrets:
            run = _without(secrets, run)
    try:
        log.add(run, when)
    except StoreError as error:
        result.notices.append(
            Notice(source="sandboxer", text=f"A run was not logged: {error.message}", fix=error.fix)
        )


def _without(secrets: list[str], run: Run) -> Run:
    forms = {
        form
        for secret in secrets
        for form in (secret, json.dumps(secret)[1:-1])
        if len(secret) >= _SHORTEST_SECRET
    }
    if not forms:
        return run
    pattern = re.compile("|".join(map(re.escape, sorted(forms, key=len, reverse=True))), re.IGNORECASE)

    def clean(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: clean(item) for key, item in value.items()}
        if isinstance(value, list):
            return [clean(item) for item in value]
        return pattern.sub("[redacted]", value) if isinstance(value, str) else value

    fields = run.model_dump()
    return Run.model_validate(fields | {name: clean(fields[name]) for name in _REDACTED_FIELDS})
