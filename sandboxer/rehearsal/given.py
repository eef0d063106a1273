"""Events that the user gives a rehearsal."""

import re

from sandboxer.documents import decode, parse_saved_json
from sandboxer.errors import InputError
from sandboxer.events import make_event
from sandboxer.rehearsal.samples import Sample


def given_event(name: str | None, payload: object, where: str) -> Sample:
    if not isinstance(payload, dict):
        raise InputError(f"{where} must be a JSON object.")
    name = name or payload.get("hook_event_name")
    if not isinstance(name, str):
        raise InputError(f"{where} names no event.", 'Add "hook_event_name" to it.')
    try:
        return Sample(make_event(name, payload, cwd="/").name, dict(payload))
    except InputError as error:
        raise InputError(f"{where}: {error.message}", error.fix) from error


def given_payload(name: str | None, data: bytes, file: str) -> Sample:
    return given_event(name, parse_saved_json(decode(data, file), file), file)


def given_events(data: bytes, file: str) -> list[Sample]:
    """A JSON array of payloads, or one payload a line."""
    text = re.sub(r"\r\n?", "\n", decode(data, file))
    numbered = enumerate(text.split("\n"), 1)
    lines = [(number, line) for number, line in numbered if line.strip()[:2] not in ("", "//")]
    if not lines:
        raise InputError(f"{file} holds no events.")
    if re.fullmatch(r"\{.*\}\s*+(//.*)?", lines[0][1].lstrip()):
        places = ((f"{file}: line {number}", line) for number, line in lines)
        return [given_event(None, parse_saved_json(line, where), where) for where, line in places]
    document = parse_saved_json(text, file)
    payloads = document if isinstance(document, list) else [document]
    return [
        given_event(None, payload, f"{file}: event {number}") for number, payload in enumerate(payloads, 1)
    ]
