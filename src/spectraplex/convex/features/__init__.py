"""Fits with features in which the function is not convex: linear ones, and parameters."""
