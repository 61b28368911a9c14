"""Locating the header, data rows and footer of a table in a text file or worksheet."""
