"""The scalar and vector ALU instructions that more than one plugin has."""
