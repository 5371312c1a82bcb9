"""Validation, errors, reports and formatting that both halves share."""
