"""Fitting one model structure: Levenberg–Marquardt, multistart and continuation."""
