"""Exact counts of what a launch executes: `launch(profile=True)`."""
