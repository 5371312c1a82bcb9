import io

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import spectraplex as sx
from spectraplex.cli import main
from spectraplex.convex.definition import CategoricalFeature, LinearFeature, ParameterBasis

RNG = np.random.default_rng


@pytest.fixture(autouse=True)
def use_agg_backend():
    matplotlib.use("agg")
    yield
    plt.close("all")


def get_titles(axes):
    return [each.get_title() for each in axes]


def fit_model(d, **settings):
    X = RNG(0).uniform(0.1, 3, (60, d))
    y = (X**2).sum(axis=1) * np.exp(RNG(1).normal(0, 0.02, 60))
    return sx.SpectrahedralRegressor(**settings).fit(X, y), X, y


def test_a_curve_is_the_function_and_its_points_are_the_rows():
    model, X, y = fit_model(1)
    curve, residuals, search = sx.plot(model)
    fitted, errors = residuals.collections[0].get_offsets().T
    np.testing.assert_allclose(np.sort(fitted + errors), np.sort(y))
    x, values = curve.lines[0].get_data()
    assert (x[0], x[-1]) == (X.min(), X.max())
    np.testing.assert_allclose(values, model.predict(x[:, None]))
    np.testing.assert_allclose(np.sort(curve.collections[0].get_offsets()[:, 1]), np.sort(y))
    assert len(search.collections[0].get_offsets()) == len(model.report_.search)


@pytest.mark.parametrize("log", [False, True])
def test_rows_of_an_exact_fit_fall_on_every_slice(log):
    model, X, _ = fit_model(3, size=2, log=log)
    *slices, last, residuals = sx.plot(model.function_, X, model.predict(X))
    assert len(slices) == 3
    np.testing.assert_allclose(residuals.collections[0].get_offsets()[:, 1], 0, atol=1e-12)
    for axes in slices:
        x, values = axes.collections[0].get_offsets().T
        np.testing.assert_allclose(values, np.interp(x, *axes.lines[0].get_data()), 1e-3)
    np.testing.assert_allclose(*last.collections[0].get_offsets().T)


def test_parameter_linear_and_categorical_features():
    # f = |x|·θ + 3w + offset, with θ from −1 to 1 as its own basis function.
    blocks = np.zeros((1, 4, 2, 1, 1))
    blocks[0, 1, :, 0, 0] = [1, -1]
    function = sx.SpectrahedralFunction(
        blocks,
        feature_names=["x", "$θ", "w", "site"],
        basis=ParameterBasis((1,), np.array([-1.0]), np.array([1.0]), np.array([[0], [1]])),
        linear=[LinearFeature(2, 3, -1, 1), CategoricalFeature(3, ("a", "b"), np.array([0, 5.0]))],
    )
    X = pd.DataFrame(RNG(0).uniform(-1, 1, (30, 3)), columns=["x", "$θ", "w"])
    X["site"] = list("abb") * 10
    variable, parameter, linear, site, _, _ = sx.plot(function, X, function(X))
    variable.figure.canvas.draw()
    assert [text.get_text() for text in variable.get_legend().get_texts()] == [
        "at $θ = -1",
        "at $θ = 1",
    ]
    x, values = variable.lines[2].get_data()
    np.testing.assert_allclose(values, np.abs(x) + 3 * X.w.median() + 5)
    assert get_titles([parameter, linear])[0].startswith("Parameter")
    np.testing.assert_allclose(np.polyfit(*linear.collections[0].get_offsets().T, 1)[0], 3)
    assert [label.get_text() for label in site.get_xticklabels()] == ["a", "b"]
    assert np.diff(site.lines[0].get_ydata()) == pytest.approx([5])


def test_slices_show_the_features_with_the_largest_range():
    slopes = np.array([0, 5, 0, 4, 3, 0, 2, -6, 1, 0.0])
    axes = sx.plot(sx.SpectrahedralFunction.from_matrices(slopes[:, None, None]))
    assert [each.get_xlabel() for each in axes] == ["x2", "x4", "x5", "x7", "x8", "x9"]


def test_given_axes_get_a_panel_with_their_projection():
    model, _, _ = fit_model(2, size=2)
    assert get_titles(sx.plot(model)) == ["Surface", "Contours and rows", "Residuals"]
    _, axes = plt.subplots(1, 4)
    assert get_titles(sx.plot(model, axes=axes[0])) == ["Contours and rows"]
    with pytest.raises(ValueError, match="no panel is left"):
        sx.plot(model, axes=axes[1:])


@pytest.mark.filterwarnings("error::UserWarning")
def test_constant_columns_and_targets():
    X = np.column_stack([np.arange(20.0), np.zeros(20)])
    axes = sx.plot(sx.SpectrahedralRegressor(size=1).fit(X, np.ones(20)))
    axes[0].figure.canvas.draw()
    assert axes[1].get_ylim() == (-1, 1)


def test_names_are_drawn_as_they_are_written():
    X = pd.DataFrame(RNG(0).random((30, 2)), columns=[r"$\undefined$", 'a "b"\nc'])
    y = pd.Series((X**2).sum(axis=1), name="$x_1$")
    for model in (sx.SpectrahedralRegressor(size=2), sx.TraceRegressor()):
        figure = sx.plot(model.fit(X, y))[0].figure
        with matplotlib.rc_context({"svg.fonttype": "none"}):
            figure.savefig(svg := io.StringIO(), format="svg")
        assert r">$\undefined$<" in svg.getvalue()
        assert r'>a "b"\nc<' in svg.getvalue()


@pytest.mark.parametrize("d", [2, 3, 4])
def test_a_ball_is_drawn_round(d):
    matrices = np.zeros((d, d + 1, d + 1))
    matrices[range(d), 0, range(1, d + 1)] = matrices[range(d), range(1, d + 1), 0] = 1
    axes = sx.plot(sx.Spectratope(sx.SpectrahedralFunction.from_matrices(matrices)))[0]
    if d == 3:
        assert axes.get_zlim() == pytest.approx((-1, 1), abs=0.2)
    else:
        np.testing.assert_allclose(np.linalg.norm(axes.patches[0].get_xy(), axis=1), 1)


def test_a_trace_regression():
    Z, truth = RNG(0).standard_normal((80, 3)), np.diag([4.0, 1, 0])
    y = ((Z @ truth) * Z).sum(axis=1) + RNG(1).normal(0, 1e-3, 80)
    spectrum, matrix, residuals = sx.plot(sx.TraceRegressor().fit(Z, y))
    assert spectrum.lines[0].get_ydata()[:2] == pytest.approx([4, 1], abs=0.01)
    np.testing.assert_allclose(matrix.images[0].get_array(), truth, atol=0.01)
    np.testing.assert_allclose(residuals.collections[0].get_offsets().sum(axis=1), y)


def test_a_state_has_both_parts_and_its_basis():
    counts = {"X": {"0": 500, "1": 500}, "Y": {"0": 1000}, "Z": {"0": 500, "1": 500}}
    real, imaginary, residuals = sx.plot(sx.tomography.fit_state(counts))
    assert len(residuals.collections[0].get_offsets()) == 6
    assert [label.get_text() for label in real.get_yticklabels()] == ["0", "1"]
    np.testing.assert_allclose(imaginary.images[0].get_array(), [[0, -0.5], [0.5, 0]], atol=0.01)


def test_polarization_state_has_the_labels_of_its_measurement():
    counts = {"H": 500, "V": 500, "D": 900, "A": 100, "R": 500, "L": 500}
    real = sx.plot(sx.tomography.fit_state(counts))[0]
    assert [label.get_text() for label in real.get_yticklabels()] == ["H", "V"]


def test_completion_shows_its_changes_in_the_order_of_the_columns():
    original = np.array([[1, 1, 0, np.nan], [1, 1, 1, 0], [0, 1, 1, 0], [np.nan, 0, 0, 1]])
    result = sx.complete_psd(pd.DataFrame(original, list("abcd"), list("abcd"))[::-1])
    repaired = result.matrix[::-1].to_numpy()
    spectrum, _, change, _ = sx.plot(result)
    assert spectrum.lines[0].get_ydata()[0] == pytest.approx(np.linalg.eigvalsh(repaired)[-1])
    np.testing.assert_allclose(change.images[0].get_array().filled(np.nan), repaired - original)
    assert [label.get_text() for label in change.get_yticklabels()] == list("abcd")


def test_the_other_results():
    A, x = RNG(0).standard_normal((40, 4)), np.array([1.0, 2, 3, 4])
    signal, residuals = sx.plot(sx.retrieve_phase(A, (A @ x) ** 2))
    np.testing.assert_allclose(residuals.collections[0].get_offsets().sum(axis=1), (A @ x) ** 2)
    mixed = sx.retrieve_phase(A, (A @ x) ** 2 + A[:, 0] ** 2, n_modes=2)
    assert get_titles(sx.plot(mixed)) == ["Signal (mode 1)", "Signal (mode 2)", "Residuals"]
    np.testing.assert_allclose(np.abs(signal.lines[0].get_ydata()), x, 1e-4)
    assert get_titles(sx.plot(sx.CovarianceSketch(30).fit(A))) == ["Spectrum", "Matrix"]
    assert get_titles(sx.plot(sx.ConvexLeastSquares().fit(A[:, :1], A[:, 0] ** 2))) == [
        "Convex fit",
        "Residuals",
    ]


def test_permuted_index_is_rejected():
    X = pd.DataFrame({"x": [1.0, 2, 3]})
    with pytest.raises(ValueError, match="index"):
        sx.plot(sx.SpectrahedralFunction.from_matrices([[[1]]]), X[::-1], X.x)


def test_unfitted_and_unsupported_objects():
    with pytest.raises(ValueError, match="not fitted"):
        sx.plot(sx.TraceRegressor())
    with pytest.raises(TypeError, match="cannot plot a list"):
        sx.plot([1, 2])


def test_the_plot_option(tmp_path):
    (tmp_path / "t.csv").write_text("x,y\n-1,1\n0,0\n2,4\n1,1\n")
    path = tmp_path / "fit.PNG"
    assert main(["fit", str(tmp_path / "t.csv"), "--target=y", f"--plot={path}"]) == 0
    assert plt.imread(path).std() > 0
    assert plt.get_fignums() == []
