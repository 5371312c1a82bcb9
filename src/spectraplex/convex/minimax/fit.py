"""A fit with `loss="minimax"` or `max_error`."""

import dataclasses

import numpy as np

from spectraplex.backends.blas import limit_blas_threads
from spectraplex.convex.fit import ConvexFit, create_fit, fit_function
from spectraplex.convex.minimax.exchange import fit_minimax_model, fit_within_tolerance
from spectraplex.convex.model.function import SpectrahedralFunction
from spectraplex.convex.preprocessing.dataset import ValidatedRows
from spectraplex.convex.preprocessing.training_data import preprocess_data
from spectraplex.convex.settings import FitSettings
from spectraplex.convex.solver.continuation import RefinedFit
from spectraplex.convex.solver.conversion import create_initial_model
from spectraplex.convex.solver.metrics import compute_metrics
from spectraplex.convex.solver.options import create_context
from spectraplex.core.progress import Progress


def fit_minimax(
    rows: ValidatedRows,
    settings: FitSettings,
    init: SpectrahedralFunction | None,
    verbose: bool | None,
) -> ConvexFit:
    """Refine the least-squares fit, or with `max_error` search for the smallest function."""
    with Progress(verbose) as progress, limit_blas_threads():
        data = preprocess_data(rows, dataclasses.replace(settings, loss="minimax"))
        context = create_context(data, settings, progress)
        shape_warning = None
        if settings.max_error is None:
            squared = fit_function(
                rows, dataclasses.replace(settings, loss="squared"), init, verbose
            )
            shape_warning = squared.shape_warning
            start = create_initial_model(squared.function, settings, data.scaler, None)
            model, errors = fit_minimax_model(data, context, settings, start)
        else:
            model, errors = fit_within_tolerance(
                data, context, settings, settings.create_generator()
            )
        metrics = compute_metrics(data, model, data.objective, 1.0)
    history = np.array(errors) * metrics.objective / (errors[-1] or 1.0)
    refined = RefinedFit(model, metrics, history, len(errors) - 1, "tolerance")
    fit = create_fit(rows, data, settings, refined, progress.seconds)
    return fit._replace(shape_warning=shape_warning)
