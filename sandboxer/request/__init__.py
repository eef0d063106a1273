"""Model requests."""
