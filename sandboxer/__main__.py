"""The entry point. Importing the real CLI takes 300 ms, so where it can it hands over to the daemon."""

import os
import sys

from sandboxer.daemon import client

# These use the pool, and start the daemon if need be.
_POOLED = ("fire", "hook", "request", "exec")
# These go to the daemon only if it is running.
_QUICK = ("runs", "ps", "policy", "hooks", "allow", "revoke", "pause", "resume")
# The others fetch, with the caller's own git, credentials and terminal.
_QUICK_FOR_PLUGINS = (["list"], ["show"], ["enable"], ["disable"])


def main() -> None:
    arguments = sys.argv[1:]
    command = arguments[0] if arguments and "--help" not in arguments and "-h" not in arguments else None
    try:
        cwd = os.getcwd()
    except OSError:
        sys.exit("error: The current directory no longer exists.\n  fix: Change to one that does.")
    lost = None
    if (
        command in _POOLED
        or command in _QUICK
        or (command == "plugin" and arguments[1:2] in _QUICK_FOR_PLUGINS)
    ):
        try:
            code = client.forward(arguments, cwd, start=command in _POOLED)
        except client.DaemonLost as error:
            lost = str(error)
        else:
            if code is not None:
                os._exit(code)  # Tearing down the interpreter would take a millisecond.

    from sandboxer.cli.app import run
    from sandboxer.cli.terminal import Terminal

    if lost and command not in ("fire", "hook"):
        sys.exit(f"error: {lost}")
    sys.exit(run(arguments, Terminal(os.environ, cwd, lost=lost)))


if __name__ == "__main__":
    main()
