"""Convex regression: f(x) = λmax(Σ xᵢAᵢ + B), fitted to a table."""
