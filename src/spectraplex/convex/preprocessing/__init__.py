"""Validation, scaling and subsampling of the training rows."""
