"""The `covey pca` pipeline."""
