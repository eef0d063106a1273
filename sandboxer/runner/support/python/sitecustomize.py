"""Preloaded into a parked Python: it waits on descriptor 3 for its event, and only then opens its script.

While waiting it imports the modules that hooks commonly use, and keeps them out of `sys.modules`. The
script gets one only by importing it, and only if a normal search would have found the same file.
"""

import os
import sys


def _stop() -> None:
    here = os.path.dirname(__file__)
    saved = os.environ.pop("SANDBOXER_PARKED")
    if saved.startswith("="):
        os.environ["PYTHONPATH"] = saved[1:]
    else:
        del os.environ["PYTHONPATH"]
    sys.path.remove(here)
    sys.path_importer_cache.pop(here, None)
    if saved == "?":
        os.write(3, b"!")
    try:
        _prepare(here)
    finally:
        # Whatever went wrong above, the script must not start without an event.
        if not os.read(3, 1):
            os._exit(1)
        os.close(3)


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
