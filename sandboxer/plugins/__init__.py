"""Plugins: fetching, reviewing and installing them. Nothing here runs a plugin's code."""
