"""Compiled loops of the PSD solver. Complex arrays come in as real views."""
