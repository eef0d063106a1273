"""Many hooks' results into one outcome. Declared order decides, never who finished first."""

from collections.abc import Sequence

from sandboxer.dispatch.result import Result
from sandboxer.events import Event
from sandboxer.outcome import Decision, Instruction, Notice, Outcome

_RANK: dict[Decision, int] = {"proceed": 0, "allow": 1, "ask": 2, "block": 3}


def merge(event: Event, results: Sequence[Result], notices: Sequence[Notice] = ()) -> Outcome:
    outcome = Outcome(event=event.name)
    told = dict.fromkeys(notices)
    for result in results:
        reply, source = result.reply, result.source.name
        if result.run:
            outcome.runs.append(result.run)
        if result.notices:
            told.update(dict.fromkeys(result.notices))
        for text in reply.instructions:
            outcome.instructions.append(Instruction(text=text, source=source, scope=event.type.scope))
        outcome.messages.extend(reply.messages)
        outcome.env.update(reply.env)
        if reply.extra:
            _add_extras(outcome, result)
        if reply.updated_output is not None:
            outcome.updated_output = reply.updated_output
    if deciding := [
        it
        for it in results
        if it.reply.decision != "proceed" or it.reply.stop or it.reply.updated_input is not None
    ]:
        _decide(outcome, deciding, told)
    outcome.notices.extend(told)
    return outcome


def _add_extras(outcome: Outcome, result: Result) -> None:
    for key, value in result.reply.extra.items():
        earlier = outcome.extra.get(key)
        if key == "action" and earlier in ("decline", "cancel"):
            continue
        outcome.extra[key] = (
            earlier + value if isinstance(earlier, list) and isinstance(value, list) else value
        )


def _decide(outcome: Outcome, results: list[Result], told: dict[Notice, None]) -> None:
    decision = max((result.reply.decision for result in results), key=_RANK.__getitem__)
    rewriters = [result for result in results if result.reply.updated_input is not None]
    if rewriters and decision != "block":
        last = rewriters[-1]
        outcome.updated_input = last.reply.updated_input
        if len({result.source.name for result in rewriters}) > 1:
            text = "Several sources rewrote the tool's input; this one's version, the last declared, stands."
            told[Notice(source=last.source.name, text=text)] = None
        # Another source's approval was for the input that it saw.
        approvers = {result.source.name for result in results if result.reply.decision == "allow"}
        if decision == "allow" and last.source.name not in approvers:
            decision = "proceed"
    counted = [it.reply for it in results if it.reply.decision == decision or it.reply.stop]
    outcome.decision = decision
    outcome.stop = any(reply.stop for reply in counted)
    outcome.reason = "\n".join(dict.fromkeys(reply.reason for reply in counted if reply.reason)) or None
