"""Searches for centers with a lower SSE than Lloyd's algorithm reaches alone."""
