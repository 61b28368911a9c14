"""Agglomerative clustering. `plan` selects the algorithm."""
