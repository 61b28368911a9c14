"""Strategies for the assignment step of Lloyd's algorithm."""
