"""Work on a plugin in throw-away sandboxes: rehearsing its hooks, and fetching its packages."""
