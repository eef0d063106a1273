"""Scripts, programs and dependencies that are missing from a sandbox, or can't run there."""

import os
import re
import shlex
import shutil

from sandboxer.dispatch.dependencies import setup_command
from sandboxer.dispatch.diagnosis.scene import Finding, Scene

_MISSING_SCRIPT = re.compile(
    r"\S*python[\d.]*: can't open file '(.+?)': \[Errno 2\]"
    r"|\S*sh: 0: [cC]an(?:no|')t open (.+?)(?:: No such file.*)?$"
    r"|\S*sh: (?:(?:line )?\d+: )?(.*/.+?): (?:No such file or directory|not found)$"
    r"|node:internal/\S+\n(?:.*\n){1,4}Error: Cannot find module '(/.+?)'",
    re.MULTILINE,
)
_MISSING_PROGRAM = re.compile(
    r"^[^:\n]+: (?:(?:line )?\d+: )?(?:exec: )?([\w.+-]+): (?:command )?not found$"
    r"|^\S*env: \W?([\w.+-]+)\W?: No such file"
    r"|^Error: spawn(?:Sync)? ([\w.+-]+) ENOENT$"
    r"|^make\S*: ([\w.+-]+): (?:No such file or directory|Command not found)$"
    r"|^error: Failed to spawn: `([\w.+-]+)`",
    re.MULTILINE,
)
_PYTHON_SPAWN = re.compile(
    r"in _execute_child\n(?: .*\n){1,2}FileNotFoundError: \[Errno 2\] [^:]+: '([\w.+-]+)'\n?\Z"
)
# make and uv exit with 2 when they find no program.
_GAVE_UP = re.compile(r"^make\S*: \*\*\* .* Error 127$|^error: Failed to spawn", re.MULTILINE)
_MISSING_MODULE = re.compile(
    r"^(?:(?P<main>\S*python[\d.]*: )|ModuleNotFoundError: )No module named '?(?P<name>\w+)", re.MULTILINE
)
_FOREIGN_BUILD = re.compile(
    r"Exec format error|invalid ELF header|`GLIBC\w*_[\d.]+' not found|error while loading shared libraries"
    r"|Cannot find module '?@?[\w/-]{1,80}-linux-(?:x64|arm64)|compiled against a different Node\.js version"
    r"|virtual environment linked to non-existent Python|failed to remove \w+ `[^`]{0,999}/\.venv\b"
)
_COMPLAINTS = ("can't open", "cannot open", "not found", "no such file", "failed to spawn", "enoent")
_PROJECT_PROGRAMS = ("node_modules/.bin", ".venv/bin", "venv/bin")


def unfit_script(scene: Scene, code: int, stderr: str) -> Finding | None:
    """Scripts that were saved or shipped in a form that can't run."""
    if code not in (126, 127) and "\r" not in stderr and "\\r" not in stderr and "yntax error" not in stderr:
        return None
    plugin = scene.plan.source.package
    author = "Ask the plugin's author to" if plugin else None
    for script in scene.scripts():
        try:
            with script.open("rb") as file:
                line = file.readline(512)
        except OSError:
            continue
        name = scene.plan.site.name(
            script.relative_to(plugin.root) if plugin and script.is_relative_to(plugin.root) else script
        )
        is_shell = script.suffix in (".sh", ".bash") or re.match(rb"#!.*\b(ba|da|z)?sh\b", line)
        if code == 126 and not os.access(script, os.X_OK):
            command = shlex.join(["chmod", "+x", name])
            return Finding(
                f"can't run: {name} is not executable.", f"{author} run `{command}`." if author else command
            )
        fix = f"{author} save it" if author else "Save it"
        if line.startswith(b"\xef\xbb\xbf#!") and "\ufeff#!" in stderr:
            return Finding(
                f"is broken: {name} begins with a byte-order mark.", f"{fix} as UTF-8 without one."
            )
        if line.endswith(b"\r\n") and (is_shell or (code in (126, 127) and line.startswith(b"#!"))):
            return Finding(f"is broken: {name} has CR LF (Windows) line ends.", f"{fix} with LF line ends.")
    return None


def _group(match: re.Match[str]) -> str:
    return next(filter(None, match.groups()))


def _quoted(scene: Scene, text: str) -> bool:
    return any(phrase in text.lower() and scene.quotes(phrase) for phrase in _COMPLAINTS)


def missing_script(scene: Scene, code: int, stderr: str) -> Finding | None:
    match = _MISSING_SCRIPT.match(stderr)
    if not match or os.path.basename(_group(match)) not in scene.hook.label:
        return None
    # Only Python and dash exit with 2 for this, at once and with nothing more to say.
    if code == 2 and (match.lastindex not in (1, 2) or "\n" in stderr.strip() or _quoted(scene, stderr)):
        return None
    return absent_file(scene, _group(match))


def absent_file(scene: Scene, path: str) -> Finding:
    file, plan = scene.on_host(path), scene.plan
    name = plan.site.name(file)
    if not os.path.exists(file):
        if plan.site.owner and not plan.source.package:  # The member's machine may well have it.
            installed = any(f"/{folder}/" in name for folder in _PROJECT_PROGRAMS)
            fix = (
                _own_dependencies(scene)
                if installed
                else "Name a file in the project that git does not ignore."
            )
            return Finding(f"needs {name}, which the server does not have.", fix, ours=True)
        return Finding(f"is broken: {name} does not exist.", "Correct the hook's command.")
    real = file.resolve()
    shown = (scene.root, *((plan.source.package.root,) if plan.source.package else ()))
    if not plan.policy.workspace and real.is_relative_to(scene.root):
        return Finding(
            f"needs {name}, and its policy has no workspace.", scene.allow(policy="default"), ours=True
        )
    if any(str(file).startswith(f"{scene.root}/{folder}/") for folder in _PROJECT_PROGRAMS):
        text = f"can't run {name}: its interpreter is not in the sandbox."
        return Finding(text, _own_dependencies(scene), ours=True)
    if any(real.is_relative_to(folder) for folder in shown):
        return Finding(f"can't run {name}: the interpreter that it names is not in the sandbox.", ours=True)
    if plan.site.owner:
        return Finding(f"needs {name}, which leads out of the project.", ours=True)
    return Finding(f"needs {real}, which is outside its sandbox.", scene.allow(read=[str(real)]), ours=True)


def missing_program(scene: Scene, code: int, stderr: str) -> Finding | None:
    if "not found" not in stderr and "No such file" not in stderr and "ENOENT" not in stderr:
        return None
    if code == 1 and (match := _PYTHON_SPAWN.search(stderr)):
        return absent_program(scene, match[1], fatal=True)
    match = _MISSING_PROGRAM.search(stderr)
    if not match or (code == 2 and _quoted(scene, match[0])):
        return None
    gave_up = code == 2 and not scene.holds_back(code) and bool(_GAVE_UP.search(stderr))
    return absent_program(scene, _group(match), fatal=code == 127 or gave_up)


def absent_program(scene: Scene, program: str, *, fatal: bool) -> Finding:
    search_path = "" if scene.plan.site.owner else scene.settings.environ.get("PATH", "")
    on_host = shutil.which(program, path=search_path)
    own = [f"{folder}/{program}" for folder in _PROJECT_PROGRAMS]
    own = [path for path in own if scene.plan.policy.workspace and os.path.lexists(scene.on_host(path))]
    if own and not on_host:
        text = f"needs the program `{program}`, which is in the project but not on PATH."
        return Finding(text, f"Write {own[0]} in the hook's command.", fatal=fatal)
    if own:
        text, fix = f"needs {own[0]}, which can't run in its sandbox.", _own_dependencies(scene)
    elif scene.image:
        text = f"needs the program `{program}`, which the image {scene.image} does not have."
        fix = f"sandboxer allow {scene.plan.source.name} --image IMAGE_WITH_IT"
    else:
        text = f"needs the program `{program}`, which is not on its sandbox's PATH."
        fix = scene.allow(read=[os.path.realpath(on_host)]) if on_host else f"Install {program}."
    # A server can't know what a member's machine has.
    return Finding(
        text, fix, fatal=fatal, ours=on_host is not None or (fatal and bool(scene.plan.site.owner))
    )


def unusable_dependency(scene: Scene, code: int, stderr: str) -> Finding | None:
    """Any other import that fails may be the very mistake that the hook is there to find."""
    if not code or scene.holds_back(code):
        return None
    if found := _MISSING_MODULE.search(stderr):
        packages = scene.root.glob(f"*venv/lib/python*/site-packages/{found['name']}")
        if scene.image and any(packages):
            text = f"needs the module `{found['name']}`, which is installed for another Python."
            return Finding(text, _own_dependencies(scene), ours=True)
        if found["main"]:
            text = f"needs the module `{found['name']}`, which its Python does not have."
            return Finding(text, "Install it, or name its environment's Python, such as .venv/bin/python.")
    if scene.image and (found := _FOREIGN_BUILD.search(stderr)):
        text = "needs dependencies that were installed for the host, and don't run in its image."
        return Finding(text, _own_dependencies(scene), ours=True)
    return None


def _own_dependencies(scene: Scene) -> str:
    return scene.allow(setup=setup_command(scene.root))
