"""The experiments of *Regularization-Free Estimation in Trace Regression*, through the public API.

Each takes `output_directory` and `quick`, writes its figures there, and returns Markdown. It raises
FileNotFoundError if a data file is missing.
"""

import numpy as np
from matplotlib.figure import Figure

import spectraplex as sx
from benchmarks.baselines.trace import make_wishart_problem
from benchmarks.harness import get_data_path
from benchmarks.reproduce.markdown import format_table, save_figure
from benchmarks.reproduce.trace_figure_1 import NOISE, fit_matrix, reproduce_figure_1


def simulate_measurements(Z, data, point_count, rng):
    """Equation (18): each row measures `point_count` points, drawn with replacement."""
    y = []
    for block in np.array_split(Z, len(Z) // 2000 + 1):
        squares = (block @ data.T) ** 2
        if point_count < len(data):
            squares = np.take_along_axis(
                squares, rng.integers(len(data), size=(len(block), point_count)), 1
            )
        y.append(squares.mean(axis=1))
    return np.concatenate(y)


def run_spiked_experiment(output_directory, name, data, rank, quick):
    """Figure 2 for centered data, whose mean outer product is the truth."""
    rng = np.random.default_rng(0)
    point_count, size = data.shape
    truth = data.T @ data / point_count
    multiples = (0.5, 1, 2, 4, 8) if quick else (0.5, 1, 2, 4)
    oracle = np.log10(np.linalg.norm(np.linalg.eigvalsh(truth)[:-rank]))
    figure = Figure((6, 4))
    rows = []
    axes = figure.subplots()
    for fraction in (1 / point_count, 0.008, 0.08, 0.4, 1):
        errors = []
        for multiple in multiples:
            Z = rng.standard_normal((round(multiple * size * rank), size))
            y = simulate_measurements(Z, data, round(fraction * point_count), rng)
            matrix = fit_matrix(sx.TraceRegressor(max_iter=300), Z, y)
            errors.append(np.log10(np.linalg.norm(matrix - truth)))
        label = f"β = {fraction:g}" if fraction * point_count > 1.5 else "β = 1/N"
        axes.plot(multiples, errors, "o-", label=label)
        rows.append([label, *(f"{error:.2f}" for error in errors)])
    axes.axhline(oracle, color="black", linestyle=":", label="oracle")
    axes.set(xlabel="n / (m r)", ylabel="log₁₀ Frobenius error", ylim=(oracle - 1, None))
    axes.legend()
    return (
        f"log₁₀ of the Frobenius error, for m = {size} and r = {rank}, from one draw; the paper "
        f"takes 20. The best matrix of rank r has {oracle:.2f}. With β = 1 there is no noise, and "
        "the error vanishes once n nears m(m + 1)/2.\n\n"
        + format_table(["", *(f"n = {multiple:g} mr" for multiple in multiples)], rows)
        + "\n"
        + save_figure(figure, output_directory, name, "Error against the number of measurements")
    )


def reproduce_figure_2_faces(output_directory, quick):
    """Figure 2: the covariance of the CBCL faces."""
    images = (np.load(get_data_path("cbcl_faces.npz"))["images"] + 1.0) / 256
    if quick:
        images = images.reshape(-1, 19, 19)[:, ::2, ::2].reshape(len(images), -1)
    report = run_spiked_experiment(
        output_directory, "trace-faces", images - images.mean(axis=0), 14 if quick else 50, quick
    )
    return report + "\nThe paper's axis runs from −1.4 to 0.6, for m = 361 and r = 50.\n"


def reproduce_figure_2_stocks(output_directory, quick):
    """Figure 2: the correlations of stock prices."""
    prices = np.load(get_data_path("stock_prices.npz"))["prices"][:, : 60 if quick else 252].astype(
        float
    )
    standardized = (prices - prices.mean(axis=0)) / prices.std(axis=0)
    return run_spiked_experiment(
        output_directory, "trace-stocks", standardized, 24 if quick else 100, quick
    ) + (
        "\nThe paper's NASDAQ prices are not available, and S&P 500 prices stand in for them. Its "
        "axis runs from −0.5 to 2, for m = 252 and r = 100.\n"
    )


def reproduce_proposition_1(output_directory, quick):
    """Proposition 1: under Gaussian matrices the constraint does not regularize."""
    size = 16 if quick else 30
    n_draws = 5 if quick else 20
    dimension = size * (size + 1) // 2
    rows = []
    for fraction in (0.3, 0.4, 0.45, 0.5, 0.55, 0.6, 0.7):
        n = round(fraction * dimension)
        unbounded_count = 0
        errors = []
        for seed in range(n_draws):
            Z, y, truth = make_wishart_problem(size, 1, n, seed, NOISE)
            rng = np.random.default_rng([seed, 1])
            design = sx.designs.Dense(rng.standard_normal((n, size, size)))
            unbounded_count += sx.diagnose(design).tau0_squared == 0
            gaussian_y = design.apply(truth) + NOISE * rng.standard_normal(n)
            matrices = [
                fit_matrix(sx.TraceRegressor(), *data) for data in ((design, gaussian_y), (Z, y))
            ]
            errors.append([np.linalg.norm(m - truth) / np.linalg.norm(truth) for m in matrices])
        rows.append(
            [
                fraction,
                f"{unbounded_count} of {n_draws}",
                *(f"{e:.2g}" for e in np.median(errors, axis=0)),
            ]
        )
    header = ["n/δ", "Gaussian designs with τ₀² = 0", "error, Gaussian", "error, rank-one rows"]
    return (
        f"Rank 1, m = {size}; median relative errors. The paper puts the threshold at n/δ = 0.5. "
        "Below it the minimizers are unbounded, and the error is that of the one that the solver "
        "reaches from zero.\n\n" + format_table(header, rows)
    )


def reproduce_separability(output_directory, quick):
    """Section 2.3: τ²(T) is at least of the order 1/r when n grows as m r."""
    size = 30 if quick else 50
    n_draws = 2 if quick else 10
    multiples = (4, 6) if quick else (4, 6, 10)
    figure = Figure((6, 4))
    rows = []
    ranks = np.array([1, 2, 3, 5, 8])
    axes = figure.subplots()
    for multiple in multiples:
        values = []
        for rank in ranks:
            problems = (
                make_wishart_problem(size, rank, multiple * size * rank, seed)
                for seed in range(n_draws)
            )
            values.append(
                np.median([sx.diagnose(Z, truth).separability for Z, _, truth in problems])
            )
        axes.loglog(ranks, values, "o-", label=f"n = {multiple} mr")
        rows.append([f"n = {multiple} mr", *(f"{value:.2g}" for value in ranks * values)])
    axes.set(xlabel="r", ylabel="τ²(T)")
    axes.legend()
    return (
        f"r · τ²(T) for m = {size}, as the median of {n_draws} draws. The paper finds that "
        "it stays above a constant. It rises here because n exceeds the number of "
        "unknowns.\n\n"
        + format_table(["", *(f"r = {rank}" for rank in ranks)], rows)
        + "\n"
        + save_figure(figure, output_directory, "trace-separability", "τ²(T) against the rank")
    )


EXPERIMENTS = [
    reproduce_figure_1,
    reproduce_figure_2_faces,
    reproduce_figure_2_stocks,
    reproduce_proposition_1,
    reproduce_separability,
]
