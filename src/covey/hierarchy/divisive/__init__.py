"""Divisive clustering: DIANA and bisecting two-means."""
