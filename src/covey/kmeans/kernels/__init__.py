"""Nearest-center kernels, by precision."""
