"""A spectrahedral function or body in the formats of other programs."""
