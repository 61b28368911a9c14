"""The `covey explore` pipeline."""
