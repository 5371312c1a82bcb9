"""Conversion between the solver's standardized models and the user's functions."""

from collections.abc import Sequence

import numpy as np

from spectraplex.convex.definition import QuadraticTerm
from spectraplex.convex.model.function import SpectrahedralFunction
from spectraplex.convex.preprocessing.scaling import Scaler
from spectraplex.convex.preprocessing.training_data import TrainingData
from spectraplex.convex.settings import FitSettings
from spectraplex.convex.solver.model import PackedModel
from spectraplex.convex.structure import ModelStructure, get_triangle_indices
from spectraplex.core.exceptions import InputError, InputTypeError, Message, Parameter


def create_function(
    model: PackedModel,
    data: TrainingData,
    settings: FitSettings,
    feature_names: Sequence[str] | None,
    target_name: str | None,
) -> SpectrahedralFunction:
    return SpectrahedralFunction(
        data.scaler.to_blocks(model.coefficients, model.structure),
        curvature=settings.curvature,
        temperatures=model.temperatures * abs(data.scaler.scale),
        log=settings.log,
        feature_names=feature_names,
        target_name=target_name,
        domain=data.domain,
        quadratic=_create_quadratic_term(model, data.scaler),
    )


def _create_quadratic_term(model: PackedModel, scaler: Scaler) -> QuadraticTerm | None:
    if not model.structure.quadratic_rank:
        return None
    transform = scaler.whitening @ model.quadratic_factor[:, :-1].T
    matrices = scaler.scale * np.eye(model.structure.quadratic_rank)[None]
    return QuadraticTerm(matrices, np.vstack([transform, -scaler.center @ transform]))


def create_initial_model(
    init: object, settings: FitSettings, scaler: Scaler, names: Sequence[str] | None
) -> PackedModel:
    """Convert the `init` setting to standardized units."""
    if not isinstance(init, SpectrahedralFunction):
        raise InputTypeError(
            Parameter("init"),
            f" is a {type(init).__name__}; give a SpectrahedralFunction, such as another fit's "
            "function_",
        )
    if reason := find_init_incompatibility(init, settings, len(scaler.center), names):
        raise InputError(
            "the fit cannot start from ", Parameter("init"), ": ", reason,
            "; change one to match the other",
        )  # fmt: skip
    temperatures = init.temperatures / abs(scaler.scale) * init.smooth
    model = PackedModel(get_structure(init), scaler.from_blocks(init.blocks), temperatures)
    if init.quadratic_term is None or not settings.allows_quadratic:
        return model
    # The term is ‖Lx + c‖²/2 in standardized units, and its affine part joins the first term.
    matrices, transform = init.quadratic_term
    values, vectors = np.linalg.eigh(matrices[0] / scaler.scale)
    transform = transform @ vectors * np.sqrt(values.clip(0))
    factor = (scaler.inverse_whitening @ transform[:-1]).T
    shift = scaler.center @ transform[:-1] + transform[-1]
    rows, columns = get_triangle_indices(init.block_size)
    diagonal = np.flatnonzero(np.tile(rows == columns, model.structure.n_blocks))
    model.coefficients[diagonal] += np.append(shift @ factor, shift @ shift / 2)
    return model.with_quadratic_factor(np.pad(factor, [(0, 0), (0, 1)]))


def find_init_incompatibility(
    init: SpectrahedralFunction,
    settings: FitSettings,
    feature_count: int,
    names: Sequence[str] | None,
) -> str | None:
    """Return the reason why a fit cannot start from `init`, or None if it can."""
    requested_roles = settings.linear_features, settings.parameter_features
    if init.basis or init.linear or any(roles is not None for roles in requested_roles):
        return "it or the fit has linear or parameter features"
    if init.n_features != feature_count:
        return f"it has {init.n_features} features and X has {feature_count}"
    if names and init.feature_names and tuple(names) != init.feature_names:
        return "its features have other names than X's columns, or another order"
    if init.curvature != settings.curvature or init.log != settings.log:
        curvature = Parameter("curvature", init.curvature)
        return Message("it has ", curvature, " and ", Parameter("log", init.log))
    structure = get_structure(init)
    requested = settings.smallest_structure
    can_grow = all(a <= b for a, b in zip(structure[:3], requested[:3], strict=True))
    can_join = (structure.n_terms, 1, structure.size) == requested[:3]
    if not (settings.allows(structure) if settings.searching else can_grow or can_join):
        return f"its shape ({structure}) is larger than the settings allow"
    return None


def get_structure(function: SpectrahedralFunction) -> ModelStructure:
    n_blocks = function.size // function.block_size
    return ModelStructure(function.n_terms, n_blocks, function.block_size, function.smooth)
