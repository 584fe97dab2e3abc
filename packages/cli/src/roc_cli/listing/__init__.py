"""The forms in which `roc decode` shows code."""
