"""Regression over all convex functions: `ConvexLeastSquares`."""
