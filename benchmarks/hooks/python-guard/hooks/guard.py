"""A guard of the usual size and imports, for the benchmark."""

import json
import re
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Rule:
    pattern: str
    reason: str


RULES = [Rule(r"\brm\s+-\w*r", "No recursive removal."), Rule(r"\bpush\b.*--force", "No force-push.")]

event = json.load(sys.stdin)
command = shlex.join(shlex.split(event["tool_input"].get("command", "")))
for rule in RULES:
    if re.search(rule.pattern, command) and Path(event["cwd"]).is_dir():
        print(rule.reason, file=sys.stderr)
        sys.exit(2)
