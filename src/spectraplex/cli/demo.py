"""`spectraplex demo`."""

import spectraplex as sx
from spectraplex.cli.messages import print_json, print_lines

_ROW_COUNT = 500
_NOISE_STD = 0.05
_MATRIX_SIZE = 50
_RANK = 3
_MEASUREMENT_COUNT = 600  # fewer than the 1,275 distinct entries


def run_demo(*, json: bool = False) -> None:
    """Show both kinds of fit on simulated data.

    Args:
        json: Print the results as JSON.
    """
    results = {"convex": _fit_and_minimize(quiet=json), "psd": _recover_matrix(quiet=json)}
    if json:
        print_json(results)


def _fit_and_minimize(quiet: bool) -> dict[str, object]:
    import numpy as np

    from spectraplex.cli import simulated

    table = simulated.make_cost_table(np.random.default_rng(0), _ROW_COUNT, _NOISE_STD)
    model = sx.SpectrahedralRegressor().fit(table[["a", "b"]], table["cost"])
    optimum = model.function_.find_optimum()
    true_minimum = simulated.compute_cost(simulated.COST_MINIMIZER)
    if not quiet:
        print(
            f"Convex regression: {_ROW_COUNT} values of a cost f(a, b), with noise {_NOISE_STD}\n"
        )
        format_point = "{0:.3f} at a = {1[0]:.3f}, b = {1[1]:.3f}".format
        fitted = ("minimum (CVXPY)", format_point(optimum.value, optimum.x))
        truth = ("true minimum", format_point(true_minimum, simulated.COST_MINIMIZER))
        print_lines([*model.report_.lines(), fitted, truth])
    return {
        "minimum": optimum.value,
        "minimiser": optimum.x,
        "true_minimum": true_minimum,
        "true_minimiser": simulated.COST_MINIMIZER,
        "report": model.report_,
    }


def _recover_matrix(quiet: bool) -> dict[str, object]:
    import numpy as np

    from spectraplex.cli import simulated
    from spectraplex.cli.matrices import format_spectrum

    rng = np.random.default_rng(0)
    Z, y, truth = simulated.make_measurements(rng, _MEASUREMENT_COUNT, _MATRIX_SIZE, _RANK)
    model = sx.TraceRegressor().fit(Z, y)
    error = np.linalg.norm(model.matrix_ - truth) / np.linalg.norm(truth)
    if not quiet:
        print(
            f"\nPSD trace regression: a {_MATRIX_SIZE} × {_MATRIX_SIZE} matrix of rank {_RANK} "
            f"from {_MEASUREMENT_COUNT} noisy measurements, with no penalty and no rank given\n"
        )
        lines = [format_spectrum(model.eigenvalues_), ("error", f"{error:.3%} of the true matrix")]
        print_lines([*model.report_.lines(), *lines])
    return {"relative_error": error, "eigenvalues": model.eigenvalues_, "report": model.report_}
