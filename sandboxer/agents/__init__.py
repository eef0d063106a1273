"""Real agents as a way in: wiring them to `sandboxer hook`, answering them, and taking over their hooks."""
