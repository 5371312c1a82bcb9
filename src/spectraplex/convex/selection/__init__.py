"""Choosing the model structure."""
