"""Names that the host runs or obeys without being asked, which no write grant opens."""

import re
from collections.abc import Container

from sandboxer.workspace.paths import fold, split

DEPENDENCY_FOLDERS = frozenset(
    {"node_modules", "bower_components", ".pnpm-store", ".venv", ".tox", ".nox", ".direnv", ".pixi"}
    | {"site-packages", "__pypackages__"}
)
ENVIRONMENT_MARKERS = frozenset({"pyvenv.cfg", "conda-meta"})
"""A folder of any name that holds one of these is a dependency folder too."""

AGENT_FOLDERS = frozenset({".claude", ".codex", ".lyna_ai", ".agents", ".gemini", ".cursor", ".ghast"})

_INSTRUCTION_FILES = frozenset(
    {"agents.md", "agents.override.md", "claude.md", "claude.local.md", "gemini.md", ".cursorrules"}
    | {"copilot-instructions.md"}
)

_PROTECTED = {
    "git obeys it": r"\.gitmodules | \.gitconfig | \.config/git",
    "it sets up git hooks": r"""\.husky | \.githooks | \.pre-commit-config\.ya?ml | prek\.toml
        | (\.|\.config/)?lefthook(-local)?(\.(ya?ml|toml|jsonc?))?""",
    "it holds an agent's settings": r"""\.claude\.json | \.mcp\.json | \.github/(hooks|copilot) | \.opencode
        | opencode\.jsonc? | \.windsurf | \.aider\.conf\.yml""",
    "it holds sandboxer's settings": r"\.sandboxer",
    "editors run what it names": r"""\.vscode | \.idea | \.zed | \.devcontainer(\.json)? | pyrightconfig\.json
        | [^/]*\.code-workspace | \.exrc | \.nvim\.lua | \.dir-locals\.el""",
    "shells load it": r"""\.envrc | \.bash(rc|_profile|_login|_logout|_aliases)
        | \.z(shrc|shenv|profile|login|logout) | \.profile | \.ripgreprc | \.?mise(\.local)?\.toml""",
    "package and build tools run what it names": r"""\.npmrc | \.yarnrc[^/]* | \.yarn | \.pnp\.[^/]*
        | \.pnpmfile\.[cm]js | \.?bunfig\.toml | \.cargo | \.mvn | \.bazel(isk)?rc
        | (gradle|maven)-wrapper\.(properties|jar)""",
    "the host runs code from it that no diff shows": "|".join(
        map(re.escape, [*DEPENDENCY_FOLDERS, *ENVIRONMENT_MARKERS, "__pycache__"])
    ),
}
_REASONS = list(_PROTECTED)
_find_protected = re.compile(
    "(?:^|/)(?:{})(?:/|$)".format(
        "|".join(f"(?P<r{n}>{rule})" for n, rule in enumerate(_PROTECTED.values()))
    ),
    re.VERBOSE,
).search

_agent_settings = re.compile(
    r"""(settings|config|hooks|mcp|environment|cli|permissions|launch|scheduled_tasks)
        [^/]*\.(jsonc?|toml|ya?ml)
    | hooks | commands | agents | skills | plugins | rules | prompts | extensions | policies | output-styles
    | workflows | worktrees | \.env | system\.md | sandbox[^/]* | bin | scripts""",
    re.VERBOSE,
).fullmatch
# Settings name scripts anywhere in the folder, as hooks or a status line, and the agent runs them.
_script = re.compile(r".*\.(sh|bash|zsh|fish|py|[cm]?[jt]s|rb|pl|php|ps1)", re.DOTALL).fullmatch
# An allow list: git also takes commands from places such as a rebase's to-do list.
_git_data = re.compile(
    r"""index | packed-refs | info/refs | ([a-z_]+_)?head | auto_merge | [a-z]+_(edit)?msg
    | (refs|logs|reftable)(/.*)?(?<!\.lock)
    | objects(/(?!info/(http-)?alternates).*)? | lfs(/(objects|tmp)(/.*)?)?""",
    re.VERBOSE,
).fullmatch


def is_instruction_file(path: str) -> bool:
    """Whether agents read this file as instructions."""
    return fold(split(path)[1]) in _INSTRUCTION_FILES


def guards_link(path: str) -> bool:
    """Whether a link at this path would stand for protected files."""
    return any(why_protected(f"{path}/{name}") for name in ("git", "hooks"))


def why_protected(path: str, named: Container[str] | None = None) -> str | None:
    """Why a hook may not change this path, if so.

    `named` holds the folded git and agent folders that a grant names, which opens their state files.
    None stands for all of them.
    """
    folded = fold(path)
    if found := _find_protected(folded):
        return f"protected: {_REASONS[int(str(found.lastgroup)[1:])]}"
    parts = folded.split("/")
    for depth, part in enumerate(parts, 1):
        if part != ".git" and part not in AGENT_FOLDERS:
            continue
        inside = parts[depth:]
        if part == ".git" and inside and not _git_data("/".join(inside)):
            return "protected: git obeys it"
        if part != ".git" and inside and (_agent_settings(inside[0]) or _script(inside[-1])):
            return "protected: it holds an agent's settings"
        if named is not None and "/".join(parts[:depth]) not in named:
            return f"protected: only a grant that names {part} opens it"
    return None
