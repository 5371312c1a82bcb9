"""Many trace regressions on one design: `TraceRegressor.fit(X, Y)`."""
