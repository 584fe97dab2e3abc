"""A profile as tables, and as a page."""
