"""The per-user daemon that keeps sandboxes warm between commands, and its thin client."""
