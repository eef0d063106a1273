"""Where events come from other than an agent's hook command: agent SDKs, and the file system."""
