"""What can be told of a plugin's code by reading it. A review shows this; the sandbox doesn't rely on it."""

import posixpath
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from sandboxer.hooks import Hook
from sandboxer.plugins.tree import Listing
from sandboxer.sources.scripts import head, mentions_transcript, named_files

_ROOTS = ("CLAUDE_PLUGIN_ROOT", "PLUGIN_ROOT", "CURSOR_PLUGIN_ROOT", "COPILOT_PLUGIN_ROOT", "extensionPath")
_FROM_ROOT = re.compile(rf"""\$\{{?(?:{"|".join(_ROOTS)})\}}?"?/([\w./-]+\.\w+)(?![^\s"';|&)])""")
_NOT_CODE = re.compile(
    r"\.(md|mdx|mdc|markdown|txt|rst|adoc|html?|jsonl?|lock|toml|ya?ml|gitignore|svg|png|jpe?g|gif|pdf)$"
    r"|(^|/)(readme|licen[cs]e|changelog|notice)$",
    re.IGNORECASE,
)
_TESTS = re.compile(r"(^|/)(tests?|__tests__|docs?|\.github)/|\.(test|spec)\.\w+$")
_PATH = re.compile(rb"[\w.@-]{0,100}(?:/[\w.@-]{1,100}){1,12}|[\w-]{1,100}\.\w{1,4}\b")
_IMPORT = re.compile(rb"^[ \t]*(?:from|import)[ \t]+\.*([\w.]+)", re.MULTILINE)
_COMMENT = re.compile(rb"^[ \t]*+(?:#|//|/?\*\*?) (?!.*\*/[ \t]*\S).*", re.MULTILINE)
_ENDINGS = ("", ".js", ".cjs", ".mjs", ".ts", ".py", "/index.js")
_LARGEST_FOLLOWED = 2**19
_PROGRAMS = (
    "bash node npx npm bun bunx deno python3 python uvx uv pip ruby perl go cargo git gh jq yq curl wget"
)
_PROGRAMS += " docker make prettier eslint ruff black rg sqlite3 osascript notify-send pwsh claude codex"
_COMMAND = re.compile(
    rf"""(?:^|[;&|(`]|\b(?:exec|then|do|if|command -v))[ \t]*+({"|".join(_PROGRAMS.split())})(?=[ \t]|$)""",
    re.MULTILINE,
)
_LOOKED_FOR = re.compile(
    r"""(?:\bcommand -v|(?:^|[;&|(!]|\bif)[ \t]*+which)[ \t]++(\w[\w.+-]*)(?=[ \t]*+(?:[>&|;)]|2>|$))"""
    r"""|\b(?:spawn(?:Sync)?|execFile(?:Sync)?|execSync|shutil\.which|subprocess\.\w+)"""
    r"""\(\s*+\[?\s*+["'`](\w[\w.+-]*)["'` ]""",
    re.MULTILINE,
)
# A subcommand or an option comes next, which sets it apart from a list of names.
_ARGUMENT_LIST = re.compile(rf"""\[\s*+["']({"|".join(_PROGRAMS.split())})["'],\s*+["'](?:-|run["'])""")
_FUNCTION = re.compile(r"^[ \t]*+(?:function )?(\w++) ?\(\)", re.MULTILINE)
_WINDOWS_ONLY = {"cmd", "cygpath", "powershell", "py", "taskkill", "tasklist", "where", "wslpath"}
_CONVERSATIONS = re.compile(r"\.claude\W{1,6}projects\b")
_SHEBANG = re.compile(r"#![ \t]*(?:\S*/env[ \t]+(?:-S[ \t]+)?|\S*/)([\w.-]+)")
_CREDENTIAL = re.compile(
    r"""(?:\$\{?|env\.|(?:env|environ|get|getenv)[\[(]["'])([A-Z][A-Z0-9_]{0,60}_(?:KEY|TOKEN|SECRET|PASSWORD))\b"""
)


class Code:
    """All paths are relative to the plugin."""

    def __init__(self, root: Path, files: Listing) -> None:
        self._root = root
        self._files = files
        self._references: dict[str, list[str]] = {}
        self._commands: dict[str, tuple[set[str], set[str]]] = {}

    def launched(self, hook: Hook) -> list[str]:
        """The files that a hook's command names."""
        if hook.kind != "command":
            return []
        variables = dict.fromkeys(_ROOTS, str(self._root))
        cwd = self._root if hook.dialect in ("cursor", "copilot") else Path("/dev/null")
        paths = [path for path in named_files(hook, variables, cwd) if path.is_relative_to(self._root)]
        names = [str(path.resolve().relative_to(self._root)) for path in paths]
        # A wrapper is often given the name of a script beside it.
        folders = dict.fromkeys(posixpath.dirname(name) for name in names)
        beside = [
            posixpath.join(folder, word.strip("\"'")) for folder in folders for word in hook.label.split()
        ]
        # Inline code may find the root itself, and join it to a relative path.
        inline = _PATH.findall(hook.label.encode(errors="replace")) if "PLUGIN_ROOT" in hook.label else []
        joined = [name for name in map(bytes.decode, inline) if "/" in name]
        return [name for name in dict.fromkeys(names + beside + joined) if name in self._files]

    def reached(self, scripts: Iterable[str]) -> list[str]:
        """These scripts, and the code that they name or import, however indirectly."""
        found = list(dict.fromkeys(scripts))
        seen = set(found)
        for name in found:
            if name not in self._references:
                self._references[name] = list(dict.fromkeys(self._named_in(name)))
            found += [other for other in self._references[name] if other not in seen]
            seen.update(self._references[name])
        return found

    def _named_in(self, name: str) -> Iterator[str]:
        if self._files[name].size > _LARGEST_FOLLOWED:
            return
        text = self._code(name)
        modules = (
            [module.replace(b".", b"/") for module in _IMPORT.findall(text)] if name.endswith(".py") else []
        )
        for word in map(bytes.decode, dict.fromkeys([*_PATH.findall(text), *modules])):
            # The first part may be a variable, as in $DIR/lib.sh.
            for path in (word, word.partition("/")[2]):
                for folder in (posixpath.dirname(name), ""):
                    stem = posixpath.normpath(posixpath.join(folder, path))
                    names = (stem + ending for ending in _ENDINGS)
                    yield from (
                        found for found in names if found in self._files and not _NOT_CODE.search(found)
                    )

    def of_hooks(self, hooks: Iterable[Hook]) -> list[str]:
        return self.reached(script for hook in hooks for script in self.launched(hook))

    def reads_transcript(self, hooks: list[Hook]) -> bool:
        # These hooks get the conversation in their payload.
        if any(hook.event == "PreSend" and hook.kind != "instruction" for hook in hooks):
            return True
        commands = [hook for hook in hooks if hook.kind == "command"]
        others = (name for name in self._files if not (_NOT_CODE.search(name) or _TESTS.search(name)))
        launched = [
            name for name in self.of_hooks(commands) if not _NOT_CODE.search(name) or self._runs(name)
        ]
        paths = (self._root / name for name in dict.fromkeys((*launched, *others)))
        return bool(commands) and mentions_transcript(commands, paths)

    def _runs(self, name: str) -> bool:
        return self._files[name].kind == "executable"

    def _code(self, name: str) -> bytes:
        """Without comment lines, which name installers, tests and programs that never run."""
        return _COMMENT.sub(b"", head(self._root / name)[:_LARGEST_FOLLOWED])

    def _text(self, name: str) -> str:
        return self._code(name).decode(errors="replace")

    def programs(self, hooks: list[Hook]) -> list[str]:
        """Interpreters, programs that the code looks for or spawns, and well-known ones in shell text."""
        found = {name for hook in hooks if hook.kind == "command" for name in _COMMAND.findall(hook.label)}
        found.update(*(names for hook in hooks for names in _LOOKED_FOR.findall(hook.label)))
        others = {"", "sh", *_WINDOWS_ONLY}
        for name in self.of_hooks(hooks):
            if name not in self._commands:
                self._commands[name] = self._commands_in(name)
            called, defined = self._commands[name]
            found |= called
            others |= defined
        return sorted(name for name in found - others if not name.endswith(".exe"))

    def _commands_in(self, name: str) -> tuple[set[str], set[str]]:
        """What a file calls, and the shell functions that it defines, which `command -v` also finds."""
        text = self._text(name)
        interpreter = match[1] if (match := _SHEBANG.match(text)) else "sh" if name.endswith(".sh") else ""
        called = {interpreter, *_ARGUMENT_LIST.findall(text)}.union(*_LOOKED_FOR.findall(text))
        if not interpreter.endswith("sh"):
            return called, set()
        return called.union(_COMMAND.findall(text)), set(_FUNCTION.findall(text)) - set(_PROGRAMS.split())

    def _texts(self, hooks: list[Hook]) -> Iterator[str]:
        yield from (hook.label for hook in hooks)
        yield from map(self._text, self.of_hooks(hooks))

    def looks_for_conversations(self, hooks: list[Hook]) -> bool:
        """Some hooks search the agent's own folder, where the copy of a transcript is not."""
        return any(map(_CONVERSATIONS.search, self._texts(hooks)))

    def credentials(self, hooks: list[Hook]) -> list[str]:
        """Variables that the hooks read and that seem to hold a secret."""
        found = {name for text in self._texts(hooks) for name in _CREDENTIAL.findall(text)}
        return sorted(name for name in found if not name.startswith("CLAUDE_PLUGIN_OPTION_"))

    def faults(self, hook: Hook) -> Iterator[str]:
        """Why a hook's scripts won't start."""
        if hook.kind != "command":
            return
        for name in _FROM_ROOT.findall(hook.label):
            if len(name) < 255 and not (self._root / name).exists():
                yield f"{name} is not in the plugin."
        first = hook.command.split(maxsplit=1)[0].strip("\"'") if hook.command.strip() else ""
        for name in self.launched(hook):
            if first.endswith(f"/{name}") and not self._runs(name):
                yield f"{name} is not executable. Its author must ship it after `chmod +x`."
