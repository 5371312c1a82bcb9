"""Repair the correlations of series with missing values, and draw scenarios from them."""

import numpy as np
import pandas as pd

import spectraplex as sx

rng = np.random.default_rng(0)
returns = rng.standard_normal((120, 2)) @ rng.standard_normal((2, 12))
returns = pd.DataFrame(returns + 0.3 * rng.standard_normal((120, 12))).add_prefix("fund ")
observed = returns.mask(rng.random(returns.shape) < 0.5)

pairwise = observed.corr()
overlap_counts = observed.notna().T.astype(int) @ observed.notna()
result = sx.complete_psd(pairwise, weights=overlap_counts, min_eigenvalue=1e-4)
print(result, result.get_largest_changes(3), sep="\n", end="\n\n")
for name, matrix in [("pairwise", pairwise), ("repaired", result.matrix)]:
    smallest = np.linalg.eigvalsh(matrix)[0]
    error = np.linalg.norm(matrix - returns.corr())
    print(f"{name}: smallest eigenvalue {smallest:.4f}, error {error:.3f}")
scenarios = rng.standard_normal((3, 12)) @ np.linalg.cholesky(result.matrix).T
print(scenarios.round(1))
