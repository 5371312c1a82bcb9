"""Two sites sketch their own sensor readings, and the merged sketch gives the joint covariance."""

import pickle

import numpy as np

import spectraplex as sx

COLUMN_COUNT = 100
RANK = 3

rng = np.random.default_rng(0)
scales = np.geomspace(0.01, 100, COLUMN_COUNT)
loadings = rng.standard_normal((RANK, COLUMN_COUNT)) * scales
local_rows, remote_rows = (rng.normal(mean, 1, (5000, RANK)) @ loadings for mean in (0, 2))

sketch = sx.CovarianceSketch(3 * COLUMN_COUNT * RANK).fit(local_rows)
remote = sx.CovarianceSketch(sketch.n_measurements, scale=sketch.scale_)
for batch in np.split(remote_rows, 10):
    remote.partial_fit(batch)
message = pickle.dumps(remote)

result = sketch.merge(pickle.loads(message)).recover()
print(result.report)
expected = np.cov(np.vstack([local_rows, remote_rows]).T)
error = abs(result.matrix - expected) / np.sqrt(np.outer(sketch.var_, sketch.var_))
print(f"\nsent {len(message):,} bytes for {remote_rows.nbytes:,} bytes of rows")
print(f"largest correlation error {error.max():.0e}")
