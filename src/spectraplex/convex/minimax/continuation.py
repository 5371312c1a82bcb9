"""Minimizing the largest error of one structure on rows in memory."""

import dataclasses

import numpy as np

from spectraplex.convex.kernels.evaluation import as_read_only
from spectraplex.convex.minimax.band import ResidualBand
from spectraplex.convex.minimax.curve import CurveCover
from spectraplex.convex.objective.losses import MinimaxLoss
from spectraplex.convex.objective.objective import MIN_SCALE, ConvexObjective
from spectraplex.convex.preprocessing.subsample import Subsample
from spectraplex.convex.solver.levenberg_marquardt import LevenbergMarquardt
from spectraplex.convex.solver.model import PackedModel
from spectraplex.convex.solver.multistart import get_growth_damping
from spectraplex.convex.solver.nested import embed_model
from spectraplex.convex.solver.options import FitContext
from spectraplex.convex.structure import ModelStructure

# The last p-norm is within 1% of the largest error on up to 25,000 rows.
EXPONENTS = 2.0 ** np.arange(2, 11)
# The largest errors of a hard maximum lie at its kinks, where Levenberg–Marquardt stalls. So it is
# softened, with a temperature of this multiple of the largest error over p.
TEMPERATURE_FACTOR = 3.0


def is_curve(structure: ModelStructure, feature_count: int, band: ResidualBand) -> bool:
    """Return whether `CurveCover` finds the global optimum for this structure."""
    is_max_affine = structure == ModelStructure(1, structure.n_blocks, 1)
    return is_max_affine and feature_count == 1 and band.can_shift


def minimize_largest_error(
    context: FitContext,
    start: PackedModel,
    sample: Subsample,
    band: ResidualBand,
    is_warm: bool = False,
) -> tuple[PackedModel, list[float]]:
    """Return a model that is no worse than `start`, and the least error after each stage.

    This is Pólya's algorithm: continuation through the p-norms of the residuals. With `is_warm`,
    `start` is a minimax fit of similar rows, and the first stages are skipped.
    """
    structure = start.structure
    limits = context.objective.slope_limits
    if is_curve(structure, sample.X.shape[1], band):
        model, _ = CurveCover(sample.X[:, 0], sample.y, limits).fit_count(structure.n_blocks)
        return embed_model(model, structure), [
            band.measure_error(model.predict(sample.X) - sample.y)
        ]
    is_softened = structure.n_blocks > 1 and not structure.smooth
    options = dataclasses.replace(context.options, alternating=False, fix_temperatures=is_softened)
    context = dataclasses.replace(
        context, objective=ConvexObjective(slope_limits=limits), options=options
    )
    best = model = start
    history = [band.measure_error(start.predict(sample.X) - sample.y)]
    for exponent in EXPONENTS[4:] if is_warm else EXPONENTS:
        residuals = model.predict(sample.X) - sample.y
        # The targets move to the center of the band. Without an intercept, a slightly wider band
        # leaves room to satisfy a bound.
        center = float(residuals.max() + residuals.min()) / 2
        if not band.can_shift:
            center = band.get_center(min(1.02 * np.ptp(residuals) / band.width, history[-1]))
        rows = sample._replace(y=as_read_only(sample.y + center))
        if is_softened:
            temperature = TEMPERATURE_FACTOR * abs(residuals - center).max() / exponent
            temperatures = np.full(structure.n_terms, temperature)
            model = PackedModel(structure._replace(smooth=True), model.coefficients, temperatures)
        largest = float(abs(model.predict(rows.X) - rows.y).max())
        if largest < MIN_SCALE:
            break
        loss = MinimaxLoss().create_surrogate(largest, exponent)
        run = LevenbergMarquardt(context, model, loss, len(rows.y), get_growth_damping(largest))
        model = run.run_parallel(rows, options.stage_iterations, options.tol * exponent).model
        if is_softened:
            model = PackedModel(structure, model.coefficients, start.temperatures)
        error = band.measure_error(model.predict(sample.X) - sample.y)
        if error < history[-1]:
            best = model
        history.append(min(error, history[-1]))
    return best, history
