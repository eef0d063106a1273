"""What a parked Python does with its wait. See `sitecustomize.py`."""

import builtins
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Commonest first, since an event cuts the list short.
MODULES = [
    "json",
    "re",
    "pathlib",
    "typing",
    "datetime",
    "subprocess",
    "dataclasses",
    "functools",
    "shlex",
    "time",
    "glob",
    "fnmatch",
    "hashlib",
    "tempfile",
    "shutil",
    "argparse",
    "logging",
    "traceback",
    "textwrap",
    "uuid",
    "__future__",
]
_ModuleSpec = sys.modules["_frozen_importlib"].ModuleSpec
_EXTERNAL: "Any" = sys.modules["_frozen_importlib_external"]


class Shelf:
    """An import finder that hands out modules imported earlier."""

    def __init__(self, modules: "dict[str, Any]", needs: "dict[str, set[str]]") -> None:
        self._modules, self._needs = modules, needs
        self._standard = os.path.dirname(os.__file__)
        self._names = {name.partition(".")[0] for name in modules}

    def find_spec(self, name: str, path: object = None, target: object = None) -> "Any":
        if name not in self._modules:
            return None
        if self._shadowed():
            self._modules = {}
            return None
        return _ModuleSpec(name, self)

    def _shadowed(self) -> bool:
        """Whether a folder ahead of the standard library has a module of the same name as one of ours."""
        for folder in sys.path:
            if folder == self._standard:
                return False
            try:
                if any(entry.partition(".")[0] in self._names for entry in os.listdir(folder or ".")):
                    return True
            except FileNotFoundError:
                pass
            except (OSError, TypeError):
                return True  # Such as a zip file.
        return True

    def create_module(self, spec: object) -> None:
        return None

    def exec_module(self, placeholder: "Any") -> None:
        # The import system returns whatever it finds in sys.modules afterwards.
        del sys.modules[placeholder.__name__]
        wanted = [placeholder.__name__]
        while wanted:
            name = wanted.pop()
            if name in self._modules:
                sys.modules.setdefault(name, self._modules.pop(name))
                wanted += [*self._needs.get(name, ()), name.rpartition(".")[0]]
                wanted += [other for other in self._modules if other.startswith(name + ".")]


def _import_recording(names: "list[str]", needs: "dict[str, set[str]]") -> None:
    """Import, noting which modules each one imports in turn."""
    import select

    real_import = builtins.__import__

    def recording(
        name: str, globals: "Any" = None, locals: "Any" = None, fromlist: "Any" = (), level: int = 0
    ) -> "Any":
        if not level:
            needs.setdefault((globals or {}).get("__name__", ""), set()).add(name)
        return real_import(name, globals, locals, fromlist, level)

    builtins.__import__ = recording
    try:
        for name in names:
            if select.select([3], [], [], 0)[0]:
                return
            real_import(name)
    finally:
        builtins.__import__ = real_import


def _cache_privately() -> None:
    """A plugin's folder is read-only, so its modules would be compiled on every run."""
    usual = _EXTERNAL.cache_from_source
    system = (sys.prefix + "/lib", sys.base_prefix + "/lib", "/usr/")
    private = os.environ.get("HOME", "/tmp") + "/.cache/sandboxer/python"

    def cache_from_source(path: str, *args: object, **options: object) -> "Any":
        cached = usual(path, *args, **options)
        if (
            not cached.startswith("/")
            or cached.startswith(system)
            or os.access(os.path.dirname(path), os.W_OK)
        ):
            return cached
        return private + cached

    _EXTERNAL.cache_from_source = cache_from_source


def warm_up() -> None:
    before = set(sys.modules)
    needs: dict[str, set[str]] = {}
    # The standard library only, as the shelf assumes.
    standard = os.path.dirname(os.__file__)
    search_path, sys.path = sys.path, [folder for folder in sys.path if folder.startswith(standard)]
    try:
        import gc

        _import_recording(MODULES, needs)
    finally:
        sys.path = search_path
        modules = {name: sys.modules.pop(name) for name in set(sys.modules) - before}
    sys.meta_path.insert(0, Shelf(modules, needs))
    _cache_privately()
    # Collections, and the one at exit above all, can then skip what was made so far.
    gc.freeze()
