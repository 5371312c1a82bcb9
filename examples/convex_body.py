"""Recover a rounded triangle from noisy measurements of how far it reaches."""

import numpy as np

import spectraplex as sx

CORNERS, ROUNDING = np.array([[0.0, 0.0], [4.0, 0.0], [0.0, 3.0]]), 0.5

rng = np.random.default_rng(0)
angles = rng.uniform(0, 2 * np.pi, 300)
directions = np.c_[np.cos(angles), np.sin(angles)]
support = (directions @ CORNERS.T).max(axis=1) + ROUNDING + rng.normal(0, 0.02, 300)

fit = sx.SpectratopeRegressor().fit(directions, support)
print(fit.report_)
# Steiner's formula: the triangle, a strip along its perimeter, and one disc.
print(f"\narea {fit.body_.volume():.2f}, truly {6 + 12 * ROUNDING + np.pi * ROUNDING**2:.2f}")
print("contains (1, 1) and (3, 3):", fit.body_.contains([[1, 1], [3, 3]]))
