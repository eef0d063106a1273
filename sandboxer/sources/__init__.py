"""Where hooks come from: a project's files, the user's, or a plugin."""
