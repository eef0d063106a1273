"""The client of a team server. Only `login` is imported until it is known that there is one."""
