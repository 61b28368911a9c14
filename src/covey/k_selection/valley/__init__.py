"""The density test for a valley between neighboring clusters."""
