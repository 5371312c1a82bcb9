"""The experiments of *Spectrahedral Regression*, through the public API.

Each takes `output_directory` and `quick`, writes its figures there, and returns Markdown. It raises
FileNotFoundError if a data file is missing.
"""

import warnings

import numpy as np
from matplotlib.figure import Figure
from matplotlib.tri import Triangulation

import spectraplex as sx
from benchmarks.baselines.convex import make_regression_problem
from benchmarks.reproduce.markdown import format_table, save_figure

SIZES = (2, 3, 4)
# The paper's RMSE at each size: spectrahedral, then polyhedral.
PUBLISHED_RMSE = {
    "norm": [(0.0183, 0.1332), (0.0207, 0.0416), (0.0243, 0.0362)],
    "exp": [(0.1098, 0.2281), (0.0902, 0.1153), (0.0793, 0.0902)],
    "wages": [(142.1166, 145.5803), (140.1173, 141.4989), (140.0352, 141.9851)],
    "airfoil": [(0.086, 0.0895), (0.0576, 0.0709), (0.0452, 0.0515)],
    "circuit": [(0.0085, 0.02), (0.0072, 0.012), (0.0072, 0.0088)],
}
KINDS = ("spectrahedral", "polyhedral")
# The paper's number of random starts.
START_COUNT = 50
SAMPLE_SIZES = (20, 50, 200)
NOISE = 0.1


def fit(X, y, kind, size, **settings):
    """Fit an m × m matrix, or the m(m + 1)/2 affine pieces that have as many parameters."""
    shape = {"size": size * (size + 1) // 2, "block_size": 1} if kind == "polyhedral" else {}
    # Some experiments stop at max_iter on purpose.
    with warnings.catch_warnings(action="ignore"):
        return sx.SpectrahedralRegressor(**({"size": size} | shape | settings)).fit(X, y)


def tabulate_errors(names, quick):
    n_draws = 20 if quick else 50
    n_init = "auto" if quick else START_COUNT
    rows = []
    skipped = ""
    for name in names:
        try:
            problems = [make_regression_problem(name, seed) for seed in range(n_draws)]
        except FileNotFoundError as error:
            skipped += f"\nSkipped {name}: {error}.\n"
            continue
        settings = {"curvature": problems[0].curvature, "n_init": n_init}
        for size, published in zip(SIZES, PUBLISHED_RMSE[name], strict=True):
            rows.append([name, size * (size + 1) // 2])
            for kind, published_error in zip(KINDS, published, strict=True):
                errors = [
                    p.compute_rmse(fit(p.X, p.y, kind, size, **settings).predict) for p in problems
                ]
                rows[-1] += [f"{np.median(errors):.3g} ({min(errors):.3g} to {max(errors):.3g})"]
                rows[-1] += [f"{published_error:.3g}"]
    header = ["problem", "m(m + 1)/2", "spectrahedral", "paper", "polyhedral", "paper"]
    note = f"Median test RMSE and its range over {n_draws} draws. The paper gives one draw.\n\n"
    return note + format_table(header, rows) + skipped


def reproduce_table_2(output_directory, quick):
    """Table 2: errors on synthetic data."""
    return tabulate_errors(["norm", "exp"], quick) + (
        "\nThe wide ranges on exp come from draws whose test rows lie beyond the training rows, "
        "where the fits extrapolate.\n"
    )


def reproduce_table_3(output_directory, quick):
    """Table 3: errors on wages, airfoil drag and circuit power."""
    return tabulate_errors(["wages", "airfoil", "circuit"], quick) + (
        "\nWages are the means of the (experience, education) cells, which give errors of the "
        "paper's size. One cell of over 5,000 dollars causes the maximum of each range.\n"
        "\nOn airfoil, six affine pieces fit better than a 3 × 3 matrix, on the training rows too, "
        "where the paper has the opposite order. On circuit, the errors are far below the paper's. "
        'Algorithm 1 with the paper\'s 50 starts (`solver="alternating"`) agrees with us on both, '
        "so the damping is not the cause. We standardize the data, which the paper does not "
        "mention, and we have neither its splits nor its training errors to say more.\n"
    )


def load_all_rows(name):
    problem = make_regression_problem(name)
    return np.r_[problem.X, problem.X_test], np.r_[problem.y, problem.y_test]


def draw_surface(axes, X, y, model, title, labels):
    """Draw the rows, and the fit over their convex hull."""
    axes.scatter(*X.T, y, s=3, color="black", alpha=0.5, axlim_clip=True)
    if model is not None:
        lower, upper = model.function_.bounds
        grid = np.stack(np.meshgrid(*np.linspace(lower, upper, 60).T), axis=-1).reshape(-1, 2)
        unit = Triangulation(*np.unique((X - lower) / (upper - lower), axis=0).T)
        grid = grid[unit.get_trifinder()(*((grid - lower) / (upper - lower)).T) >= 0]
        mesh = Triangulation(*((grid - lower) / (upper - lower)).T).triangles
        axes.plot_trisurf(*grid.T, mesh, model.predict(grid), cmap="viridis", alpha=0.8)
    axes.set(title=title, xlabel=labels[0], ylabel=labels[1], zlabel=labels[2])
    axes.locator_params(nbins=4)
    axes.set_box_aspect(None, zoom=0.85)


def plot_real_data(X, y, labels, **settings):
    figure = Figure((13, 4.5), layout="constrained")
    data_axes, *others = figure.subplots(1, 3, subplot_kw={"projection": "3d"})
    draw_surface(data_axes, X, y, None, "data", labels)
    for axes, kind in zip(others, KINDS, strict=True):
        model = fit(X, y, kind, 3, n_init=START_COUNT, **settings)
        title = f"{kind}, m = {model.function_.size}: RMS error {model.report_.rms_error:.3g}"
        draw_surface(axes, X, y, model, title, labels)
    return figure


def plot_sample_sizes(X, y, draw, labels, **panel):
    figure = Figure((12, 7.5), layout="constrained")
    panels = figure.subplots(2, len(SAMPLE_SIZES), subplot_kw=panel)
    for row, kind in zip(panels, KINDS[::-1], strict=True):
        for axes, n in zip(row, SAMPLE_SIZES, strict=True):
            model = fit(X[:n], y[:n], kind, 3, n_init=START_COUNT)
            draw(axes, X[:n], y[:n], model, f"{kind}, m = {model.function_.size}, n = {n}", labels)
    return figure


def reproduce_figure_1(output_directory, quick):
    """Figure 1: weekly wages."""
    labels = ("years of experience", "1.2 ^ years of education", "mean weekly wage")
    figure = plot_real_data(*load_all_rows("wages"), labels, curvature="concave")
    for axes in figure.axes:
        axes.set_zlim(0, 1800)  # excludes the one cell of over 5,000 dollars
    return save_figure(
        figure, output_directory, "spectrahedral-figure-1", "Concave fits to mean wages"
    )


def reproduce_figure_2(output_directory, quick):
    """Figure 2: the Euclidean norm."""
    problem = make_regression_problem("norm")
    labels = ("x₁", "x₂", "y")
    figure = plot_sample_sizes(problem.X, problem.y, draw_surface, labels, projection="3d")
    return save_figure(figure, output_directory, "spectrahedral-figure-2", "Fits to the norm")


def reproduce_figure_3(output_directory, quick):
    """Figure 3: the exponential."""

    def draw_curve(axes, X, y, model, title, labels):
        line = np.linspace(X.min(axis=0), X.max(axis=0), 400)
        axes.scatter(X, y, s=8, color="black", label="data")
        axes.plot(line, np.exp(1.1394 * line), "--", color="grey", label="exp(bx)")
        axes.plot(line, model.predict(line), label="fit")
        axes.set(title=title, xlabel=labels[0], ylabel=labels[1])
        axes.legend()

    problem = make_regression_problem("exp")
    figure = plot_sample_sizes(problem.X, problem.y, draw_curve, ("x", "y"))
    return save_figure(
        figure, output_directory, "spectrahedral-figure-3", "Fits to the exponential"
    )


def reproduce_figure_4(output_directory, quick):
    """Figure 4: airfoil drag."""
    figure = plot_real_data(*load_all_rows("airfoil"), ("log Reynolds", "log lift", "log drag"))
    return save_figure(
        figure, output_directory, "spectrahedral-figure-4", "Fits to drag at 8% thickness"
    )


def reproduce_figure_5(output_directory, quick):
    """Figure 5: circuit power."""
    labels = ("log supply", "log threshold", "log power")
    view = {"projection": "3d", "azim": 150}
    figure = plot_sample_sizes(*load_all_rows("circuit"), draw_surface, labels, **view)
    return save_figure(
        figure, output_directory, "spectrahedral-figure-5", "Fits to dissipated power"
    )


def draw_symmetric_matrices(rng, *shape):
    blocks = rng.standard_normal(shape)
    return (blocks + blocks.swapaxes(-1, -2)) / 2


def make_eigengap_function(rng):
    """Nearly √(|x|² + 1) in two features. Its eigengap near 1 meets the paper's condition (13)."""
    blocks = 0.1 * draw_symmetric_matrices(rng, 1, 3, 1, 4, 4)
    blocks[0, :, 0, 0, 1:] += np.eye(3)
    blocks[0, :, 0, 1:, 0] += np.eye(3)
    return sx.SpectrahedralFunction(blocks)


def compute_squared_error(model, truth, points):
    return np.mean((model.predict(points) - truth(points)) ** 2)


def reproduce_theorem_10(output_directory, quick):
    """Theorem 10: geometric convergence of Algorithm 1 from a good start."""
    rng = np.random.default_rng(0)
    n = 2000
    truth = make_eigengap_function(rng)
    X, points = rng.standard_normal((2, n, 2))
    # The start lies on the boundary of the theorem's ball, for κ = 1 and τ near 0.
    direction = draw_symmetric_matrices(rng, *truth.blocks.shape)
    radius = 1 / (4 * truth.size * np.sqrt(truth.n_features + 1))
    start = truth.replace(blocks=truth.blocks + radius * direction / np.linalg.norm(direction))
    initial_error = np.mean((start(points) - truth(points)) ** 2)
    figure = Figure((7, 4.5), layout="constrained")
    rows = []
    axes = figure.subplots()
    for noise in (1e-2, 1e-3, 1e-4, 1e-5):
        y = truth(X) + noise * rng.standard_normal(n)
        errors = {0: initial_error}
        for steps in range(1, 11):
            settings = {"solver": "alternating", "init": start, "max_iter": steps, "tol": 0}
            model = fit(X, y, "spectrahedral", truth.size, **settings)
            errors[model.n_iter_] = compute_squared_error(model, truth, points)
        axes.semilogy(*zip(*sorted(errors.items()), strict=True), "o-", label=f"σ = {noise:g}")
        floor = errors[max(errors)]
        iterations_to_floor = min(step for step, error in errors.items() if error < 2 * floor)
        rate = (errors[iterations_to_floor] / initial_error) ** (1 / iterations_to_floor)
        rows.append(
            [f"{noise:g}", iterations_to_floor, f"{rate:.2g}", 0.75, f"{floor * n / noise**2:.0f}"]
        )
    steps = np.arange(max(errors) + 1)
    axes.semilogy(
        steps, initial_error * 0.75**steps, "--", color="grey", label="the theorem's rate, 3/4"
    )
    axes.set(xlabel="step", ylabel="mean squared distance from the true function")
    axes.legend()
    header = [
        "noise σ",
        "iterations to the noise floor",
        "contraction per iteration",
        "paper's bound",
        "floor · n/σ²",
    ]
    note = "Distances are between functions, since rotating the matrices leaves f unchanged.\n\n"
    image = save_figure(
        figure, output_directory, "spectrahedral-theorem-10", "Error after each step"
    )
    return f"{note}{format_table(header, rows)}\n{image}"


def compute_median_errors(truth, kind, size, row_counts, n_draws):
    """Return the median squared distance from the truth on the square, for each number of rows."""
    errors = np.empty((n_draws, len(row_counts)))
    for seed in range(n_draws):
        rng = np.random.default_rng(seed)
        points = rng.uniform(-1, 1, (4000, 2))
        X = rng.uniform(-1, 1, (max(row_counts), 2))
        y = truth(X) + NOISE * rng.standard_normal(len(X))
        for column, n in enumerate(row_counts):
            errors[seed, column] = compute_squared_error(
                fit(X[:n], y[:n], kind, size), truth, points
            )
    return np.median(errors, axis=0)


def format_exponent(row_counts, errors):
    return f"{np.polyfit(np.log(row_counts), np.log(errors), 1)[0]:.2f}"


def reproduce_theorem_5(output_directory, quick):
    """Theorem 5 and Corollary 6: the error against n and against m."""
    n_draws = 5 if quick else 20
    sizes = np.array([2, 3, 4, 5, 7, 10])
    row_counts = 100 * 4 ** np.arange(4 if quick else 5)
    figure = Figure((13, 4.2), layout="constrained")
    rows_axes, *size_axes = figure.subplots(1, 3, sharey=True)

    errors = compute_median_errors(
        make_eigengap_function(np.random.default_rng(0)), KINDS[0], 4, row_counts, n_draws
    )
    rows_axes.loglog(row_counts, errors, "o-", label="a 4 × 4 truth, fitted with m = 4")
    rows = [
        [
            "a truth within the model (Theorem 5)",
            format_exponent(row_counts, errors),
            "−1, less a logarithm",
        ]
    ]

    def evaluate_misspecified_truth(X):
        return np.exp(X[:, 0] + X[:, 1] / 2) + X[:, 1] ** 4

    # With d = 2, Corollary 6 gives n^(−4/(2d + 4)) for k = m and n^(−4/(d + 4)) for a fixed k.
    for axes, kind, bound in zip(size_axes, KINDS, ("−1/2", "−2/3"), strict=True):
        errors = np.array(
            [
                compute_median_errors(evaluate_misspecified_truth, kind, size, row_counts, n_draws)
                for size in sizes
            ]
        )
        for n, column in zip(row_counts, errors.T, strict=True):
            axes.loglog(sizes * (sizes + 1) // 2, column, "o-", label=f"n = {n:,}")
        axes.set(title=f"{kind}, a truth outside the model", xlabel="parameters per feature")
        axes.set_xticks(sizes * (sizes + 1) // 2, sizes * (sizes + 1) // 2)
        axes.set_xticks([], minor=True)
        axes.legend()
        rows_axes.loglog(
            row_counts, errors.min(axis=0), "o-", label=f"outside, {kind} at its best m"
        )
        rows.append(
            [
                f"{kind} at its best m (Corollary 6)",
                format_exponent(row_counts, errors.min(axis=0)),
                bound,
            ]
        )
    rows_axes.set(xlabel="rows, n", ylabel="mean squared distance from the true function")
    rows_axes.legend()
    header = ["fit", "exponent of n in the squared error", "paper's worst-case bound"]
    note = (
        f"Medians of {n_draws} draws, with two features and noise of {NOISE}. The bounds hold as "
        "n grows, for the best of all m; here there are at most "
        f"{sizes[-1] * (sizes[-1] + 1) // 2} parameters for each feature.\n\n"
    )
    image = save_figure(
        figure, output_directory, "spectrahedral-theorem-5", "Error against n and m"
    )
    return f"{note}{format_table(header, rows)}\n{image}"


EXPERIMENTS = [
    reproduce_table_2,
    reproduce_table_3,
    reproduce_figure_1,
    reproduce_figure_2,
    reproduce_figure_3,
    reproduce_figure_4,
    reproduce_figure_5,
    reproduce_theorem_10,
    reproduce_theorem_5,
]
