"""The HTTP API. Each module has a `router`; what only a team has is on its `team_router`."""
