"""Designs: the sampling operator X of the paper, each with the structure of its rows."""
