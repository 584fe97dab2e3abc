"""The roc command."""
