"""Distance metrics, and providers that compute pairwise distances in tiles."""
