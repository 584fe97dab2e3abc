"""A generation that does not exist: RDNA 4, with a gather, a counter for it, and a longer matrix product."""
