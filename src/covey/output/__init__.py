"""Atomic writing of result tables and JSON files."""
