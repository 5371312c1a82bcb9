"""Score firms against a concave, increasing production frontier."""

import numpy as np
import pandas as pd

import spectraplex as sx

rng = np.random.default_rng(0)
inputs = pd.DataFrame(rng.uniform(1, 10, (200, 2)), columns=["labour", "capital"])
efficiency = np.exp(-np.abs(rng.normal(0, 0.2, 200)))
output = inputs.labour**0.5 * inputs.capital**0.3 * efficiency

model = sx.SpectrahedralRegressor(
    curvature="concave", monotone="increasing", loss="multiplicative", bound="upper"
).fit(inputs, output)
print(model.report_)

firms = sx.estimate_efficiency(model, inputs, output).assign(true_score=efficiency)
print("\nthe five least efficient firms:")
print(firms.nsmallest(5, "score").round(2))
print(f"\nmean error of the scores: {(firms.score - firms.true_score).abs().mean():.3f}")
