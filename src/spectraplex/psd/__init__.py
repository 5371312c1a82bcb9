"""PSD trace regression: a positive semidefinite Σ from yᵢ = tr(XᵢΣ) + noise."""
