"""Analyses of AMD machine code: liveness, modes, and the waits and hazard fixes that it needs."""
