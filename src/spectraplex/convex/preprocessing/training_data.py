"""Preprocessing: from validated rows to standardized rows, a subsample and the objective."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from spectraplex.backends.base import Backend
from spectraplex.backends.sources import get_chunk_length
from spectraplex.convex.model.domain import Domain
from spectraplex.convex.objective.constraints import SlopeLimits
from spectraplex.convex.objective.objective import ConvexObjective
from spectraplex.convex.preprocessing.dataset import CHUNK_CELLS, RawSample, ValidatedRows
from spectraplex.convex.preprocessing.scaling import Scaler, create_scaler
from spectraplex.convex.preprocessing.slope_limits import parse_slope_limits
from spectraplex.convex.preprocessing.subsample import Subsample, draw_subsample
from spectraplex.convex.settings import FitSettings
from spectraplex.convex.statistics import compute_column_statistics

MAX_PLOT_ROWS = 5_000


class TrainingData(NamedTuple):
    backend: Backend  # all rows, standardized
    row_count: int
    chunk_rows: int  # the length of a CPU's chunk
    sample: Subsample
    is_complete: bool  # whether `sample` has every row
    scaler: Scaler
    log_y: bool
    objective: ConvexObjective
    domain: Domain
    plot_sample: RawSample


def preprocess_data(rows: ValidatedRows, settings: FitSettings) -> TrainingData:
    backend, names, _ = rows
    statistics = compute_column_statistics(backend)
    feature_count = len(statistics.mean) - 1
    slope_bounds = parse_slope_limits(settings.monotone, settings.lipschitz, feature_count, names)
    objective = settings.create_objective()
    pool_targets = objective.is_least_squares and not settings.searching  # a search holds rows out
    keyed, is_complete = draw_subsample(backend, statistics, pool_targets)
    scaler = create_scaler(statistics, keyed.rows, settings, objective.loss, slope_bounds)
    limits = SlopeLimits.from_bounds(*slope_bounds, scaler.scale * scaler.whitening.diagonal())
    plot_X = keyed.X[:MAX_PLOT_ROWS]
    plot_y = keyed.y[:MAX_PLOT_ROWS]
    return TrainingData(
        backend.derive(scaler.standardize, statistics.total_weight),
        statistics.row_count,
        get_chunk_length(keyed.X, statistics.row_count, CHUNK_CELLS),
        keyed.standardize(scaler, statistics),
        is_complete,
        scaler,
        settings.log_y,
        replace(objective, slope_limits=limits),
        Domain.from_backend(backend, statistics),
        RawSample(
            np.exp(plot_X) if settings.log_x else plot_X.copy(),
            np.exp(plot_y) if settings.log_y else plot_y.copy(),
        ),
    )
