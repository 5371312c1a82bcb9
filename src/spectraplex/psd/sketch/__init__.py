"""Covariance matrices from a few running measurements of a stream of rows."""
