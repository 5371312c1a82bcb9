"""Figure 1 of *Regularization-Free Estimation in Trace Regression*, with two more estimators."""

import warnings

import numpy as np
from matplotlib.figure import Figure

import spectraplex as sx
from benchmarks.baselines.cai_zhang import fit_cai_zhang
from benchmarks.baselines.trace import make_wishart_problem
from benchmarks.reproduce.markdown import format_table, save_figure

SIZE = 50
NOISE = 0.1
ROW_COUNTS = (*range(600, 901, 50), *range(1000, 1401, 100))
TUNED_ROW_COUNTS = range(700, 1401, 100)
DRAW_COUNT = 20
QUICK_DRAW_COUNT = 3
# The paper's grids, from the strongest regularization down.
PENALTIES = (16, 8, 4, 2, 1, 0.5, 0.3, 0.1, 0.05, 0.01)
BUDGETS = (1.25, 1, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2)
ESTIMATORS = (
    "constrained LS",
    'max_rank="auto"',
    "regularized LS",
    "regularized LS #",
    "Chen et al.",
    "Chen et al. #",
    "Cai and Zhang",
)
# The paper gives curves and no numbers; these are the limits of each rank's vertical axis.
PAPER_AXES = {1: "0.03–0.09", 2: "0.06–0.16", 4: "0.15–0.35", 6: "0.2–1", 8: "0.3–1.2", 10: "0.4–2"}
# The (rank, n) at which Cai and Zhang's estimator runs. SCS takes a minute for each.
CAI_ZHANG_CASES = ((1, 800), (4, 800), (10, 800))


def fit_matrix(model, X, y):
    """Return the estimate, without warnings: unidentified and unconverged fits are expected."""
    with warnings.catch_warnings(action="ignore"):
        return model.set_params(check_identifiability=False).fit(X, y).matrix_


def compute_error(matrix, truth):
    return np.linalg.norm(matrix - truth, "nuc")


def compute_untuned_errors(rank, n, seed):
    Z, y, truth = make_wishart_problem(SIZE, rank, n, seed, NOISE)
    models = sx.TraceRegressor(), sx.TraceRegressor(max_rank="auto")
    return [compute_error(fit_matrix(model, Z, y), truth) for model in models]


def compute_tuned_errors(rank, n, seed):
    """Return the errors of equations (11) and (16), tuned by validation and then by the truth."""
    Z, y, truth = make_wishart_problem(SIZE, rank, n, seed, NOISE)
    rng = np.random.default_rng([seed, 1])
    validation = sx.designs.RankOne(rng.standard_normal(Z.shape))
    targets = validation.apply(truth) + NOISE * rng.standard_normal(n)

    def select_errors(matrices):
        errors = [compute_error(matrix, truth) for matrix in matrices]
        residuals = [np.linalg.norm(targets - validation.apply(matrix)) for matrix in matrices]
        return [errors[np.argmin(residuals)], min(errors)] if matrices else [np.nan] * 2

    model = sx.TraceRegressor(tol=1e-5, warm_start=True)
    alphas = NOISE * np.sqrt(SIZE / n) * np.array(PENALTIES)
    penalized = [fit_matrix(model.set_params(alpha=alpha), Z, y) for alpha in alphas]
    model = sx.MinimumTraceRegressor(tol=1e-5, max_iter=3000, warm_start=True)
    budgeted = []
    for budget in n * NOISE * np.sqrt(2 / np.pi) * np.array(BUDGETS):
        try:
            budgeted.append(fit_matrix(model.set_params(budget=budget), Z, y))
        except ValueError:
            break  # Every smaller budget is infeasible too.
    return [*select_errors(penalized), *select_errors(budgeted)]


def compute_cai_zhang_error(rank, n, seed):
    Z, y, truth = make_wishart_problem(SIZE, rank, n, seed, NOISE)
    spectral_bound = NOISE * (np.sqrt(SIZE * n) + SIZE * np.sqrt(np.log(n))) / 3
    return compute_error(fit_cai_zhang(Z, y, NOISE, spectral_bound), truth)


def estimate_mean_errors(rank, n, quick):
    """Return the mean error of each of ESTIMATORS, and NaN for one that did not run."""
    seeds = range(QUICK_DRAW_COUNT if quick else DRAW_COUNT)
    untuned = np.array([compute_untuned_errors(rank, n, seed) for seed in seeds])
    tuned = compute_tuned_errors(rank, n, 0) if n in TUNED_ROW_COUNTS else [np.nan] * 4
    runs_cai_zhang = (rank, n) in CAI_ZHANG_CASES and not quick
    cai_zhang = compute_cai_zhang_error(rank, n, 0) if runs_cai_zhang else np.nan
    means = untuned.mean(axis=0)
    # A ratio estimator removes most of the variance that comes from using one draw.
    return [*means, *np.array([*tuned, cai_zhang]) * means[0] / untuned[0, 0]]


def reproduce_figure_1(output_directory, quick):
    """Figure 1: constrained least squares against tuned regularization."""
    ranks = (1, 4, 10) if quick else tuple(PAPER_AXES)
    row_counts = (800, 1100, 1400) if quick else ROW_COUNTS
    n_draws = QUICK_DRAW_COUNT if quick else DRAW_COUNT
    is_tuned = np.isin(row_counts, TUNED_ROW_COUNTS)
    figure = Figure((12, 0.6 + 3.5 * len(ranks) / 3), layout="constrained")
    rows = []
    for axes, rank in zip(figure.subplots(len(ranks) // 3, 3).flat, ranks, strict=True):
        means = np.array([estimate_mean_errors(rank, n, quick) for n in row_counts])
        oracle = NOISE * rank * np.sqrt(SIZE / np.array(row_counts))
        axes.semilogy(row_counts, means[:, :2], "o-", label=ESTIMATORS[:2], markersize=4)
        axes.semilogy(
            np.array(row_counts)[is_tuned],
            means[is_tuned, 2:-1],
            label=ESTIMATORS[2:-1],
            linewidth=0.8,
        )
        axes.semilogy(row_counts, means[:, -1], "*", label=ESTIMATORS[-1], markersize=9)
        axes.semilogy(row_counts, oracle, "k:", label="oracle")
        axes.set(title=f"r = {rank}", xlabel="n", ylabel="error in nuclear norm")
        for index in (row_counts.index(800), -1):
            cells = ["" if np.isnan(x) else f"{x:.3g}" for x in (*means[index], oracle[index])]
            rows.append([rank, row_counts[index], *cells, PAPER_AXES[rank]])
    figure.legend(handles=figure.axes[0].lines, loc="outside upper center", ncols=4)
    return (
        f'Mean error in nuclear norm. Constrained LS and `max_rank="auto"` have no tuning, and are '
        f"averaged over {n_draws} draws; the paper takes 50. The other estimators run on the first "
        "draw only, and their error is scaled by that of constrained LS over all draws divided by "
        "its error on that draw. # is tuned with the truth, the others on a validation set. "
        "Infeasible budgets are left out. The oracle is the paper's reference curve σr√(m/n).\n\n"
        "Cai and Zhang's estimator, which the paper tried and did not report, is solved by CVXPY "
        "and SCS for the known σ, with the ℓ₁ bound nσ and the spectral bound "
        "σ(√(mn) + m√log n)/3.\n\n"
        + format_table(["r", "n", *ESTIMATORS, "oracle", "paper's axis"], rows)
        + "\n"
        + save_figure(figure, output_directory, "trace-figure-1", "Error against n for each rank")
    )
