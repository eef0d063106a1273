"""Ghast: Claude's file and replies, run in order, with a data folder for each conversation."""

from collections.abc import Mapping
from dataclasses import replace

from sandboxer.dialects.claude import ClaudeFamily
from sandboxer.dialects.common import plugin_paths
from sandboxer.dialects.replies import CLAUDE_ANSWERS, Answers
from sandboxer.dialects.syntax import Syntax
from sandboxer.hooks import Places


class Ghast(ClaudeFamily):
    name = "ghast"
    syntax = Syntax(name, {"command": "command"})
    answers: Mapping[str, Answers] = CLAUDE_ANSWERS | {
        "SubagentStart": replace(CLAUDE_ANSWERS["SubagentStart"], plain=True)
    }
    data_per_conversation = True
    sequential = True
    timeout = 30.0

    def paths(self, places: Places) -> dict[str, str]:
        return plugin_paths(places, "")
