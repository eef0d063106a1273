"""Preloaded into a parked Python: it waits on descriptor 3 for its event, and only then opens its script.

While waiting it imports the modules that hooks commonly use, and keeps them out of `sys.modules`. The
script gets one only by importing it, and only if a normal search would have found the same file.
"""

import os
import sys


def _stop() -> None:
    here = os.path.dirname(__file__)
    place = sys.path.index(here)
    del sys.path[place]
    sys.path_importer_cache.pop(here, None)
    saved = os.environ.pop("SANDBOXER_PARKED")
    if saved == "?":
        os.write(3, b"!")
    try:
        _prepare(here)
    finally:
        # Whatever went wrong above, the script must not start without an event.
        if not os.read(3, 1):
            os._exit(1)
        os.close(3)
        _restore(saved, place)


def _restore(saved: str, place: int) -> None:
    """The hook's PYTHONPATH and user folder were held back, since Python runs code from them as it starts."""
    del os.environ["PYTHONUSERBASE"]
    vars(sys.modules["site"]).update(USER_BASE=None, USER_SITE=None)
    sys.modules["site"].getusersitepackages()
    if saved.startswith("="):
        os.environ["PYTHONPATH"] = saved[1:]
        sys.path[place:place] = [os.path.abspath(folder) for folder in saved[1:].split(":") if saved[1:]]
    else:
        del os.environ["PYTHONPATH"]


def _prepare(here: str) -> None:
    if sys.version_info >= (3, 8):  # noqa: UP036 (an image may have any Python)
        path = os.path.join(here, "warm.py")
        warm = type(sys)("warm")
        with open(path, "rb") as file:
            exec(compile(file.read(), path, "exec"), vars(warm))
        warm.warm_up()


_stop()

# Step aside for the system's own sitecustomize. If there is none, `site` expects the ImportError.
_this = sys.modules.pop("sitecustomize")
__import__("sitecustomize")
