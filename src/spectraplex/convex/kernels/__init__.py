"""The compiled inner loops of convex regression."""
