"""The losses, penalties and constraints of a convex fit."""
