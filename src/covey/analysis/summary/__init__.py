"""Results as plain values and sentences."""
