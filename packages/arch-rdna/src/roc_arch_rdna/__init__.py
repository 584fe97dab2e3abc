"""AMD RDNA 1 to 4 for roc."""
