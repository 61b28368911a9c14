"""k-means: initialization, Lloyd's algorithm and refinement."""
