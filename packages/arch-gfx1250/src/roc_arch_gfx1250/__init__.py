"""AMD gfx1250 for roc."""
