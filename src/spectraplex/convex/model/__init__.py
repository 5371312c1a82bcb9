"""Fitted functions and bodies, their domains and their file format."""
