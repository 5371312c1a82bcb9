"""The settings of a convex fit, validated singly and against each other."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from spectraplex.convex.model.validation import Curvature, Log
from spectraplex.convex.objective.constraints import BoundConstraint
from spectraplex.convex.objective.losses import LOSSES, create_loss, has_level
from spectraplex.convex.objective.objective import ConvexObjective
from spectraplex.convex.structure import ModelStructure
from spectraplex.core import validation
from spectraplex.core.exceptions import InputError, MessagePart, Parameter
from spectraplex.core.formatting import format_count
from spectraplex.core.memory import check_memory

# A step factorizes a matrix of this order, which takes about ten seconds.
MAX_PARAMETERS = 12_000
MAX_FEATURES = 1_000
MAX_STARTS = 10_000
_MAX_BLOCK_SIZE = {"lp": 1, "qp": 1, "gp": 1, "socp": 2}
_CHOICES: dict[str, validation.SpecialValues] = {
    "cone": (None, "lp", "qp", "socp", "sdp", "gp"),
    "curvature": ("convex", "concave"),
    "loss": ("auto", *LOSSES),
    "bound": (None, "upper", "lower"),
    "log": (False, True, "x", "y"),
    "device": ("cpu", "cuda"),
    "solver": ("damped", "alternating"),
}


@dataclass(frozen=True, kw_only=True)
class FitSettings:
    """The parameters of `SpectrahedralRegressor`, which documents them."""

    size: int | Literal["auto"]
    block_size: int | None
    n_terms: int | None
    smooth: bool | None
    quadratic: bool | None
    cone: str | None
    alpha: float | Literal["auto"]
    curvature: Curvature
    fit_intercept: bool
    monotone: object
    lipschitz: object
    linear_features: object
    parameter_features: object
    loss: str
    quantile: float
    max_error: float | None
    bound: str | None
    log: Log
    solver: str
    n_init: int | Literal["auto"]
    tol: float
    max_iter: int
    n_jobs: int | None
    device: str
    random_state: validation.RandomState
    # Not a parameter: the columns into which `parameter_features` has expanded each variable.
    basis_size: int = 1

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            validation.check_choice(name, getattr(self, name), choices)
        validation.check_integer("size", self.size, allow=["auto"])
        validation.check_integer("n_init", self.n_init, upper=MAX_STARTS, allow=["auto"])
        validation.check_integer("block_size", self.block_size, allow=[None])
        validation.check_integer("n_terms", self.n_terms, allow=[None])
        validation.check_boolean("smooth", self.smooth, allow=[None])
        validation.check_boolean("quadratic", self.quadratic, allow=[None])
        validation.check_number("alpha", self.alpha, allow=["auto"])
        validation.check_boolean("fit_intercept", self.fit_intercept)
        validation.check_number("quantile", self.quantile, upper=1, strict=True)
        validation.check_number("max_error", self.max_error, strict=True, allow=[None])
        validation.check_stopping_rule(self.tol, self.max_iter)
        if conflict := self._find_conflict():
            raise InputError(*conflict)

    @property
    def searching(self) -> bool:
        return isinstance(self.size, str)

    @property
    def log_x(self) -> bool:
        return self.log in (True, "x")

    @property
    def log_y(self) -> bool:
        return self.log in (True, "y")

    @property
    def sign(self) -> float:
        """The solver fits `sign` times the target with a convex function."""
        return -1.0 if self.curvature == "concave" else 1.0

    @property
    def max_block_size(self) -> float:
        return self.block_size or _MAX_BLOCK_SIZE.get(self.cone or "", np.inf)

    @property
    def allows_smoothing(self) -> bool:
        return self.smooth in (None, True) and self.fit_intercept and self.cone in (None, "gp")

    @property
    def allows_quadratic(self) -> bool:
        is_requested = self.searching if self.quadratic is None else self.quadratic
        return bool(is_requested and self.fit_intercept and self.cone not in ("lp", "gp"))

    @property
    def loss_name(self) -> str:
        """The key in `LOSSES` of the loss that the solver minimizes."""
        return "squared" if self.loss == "auto" else self.loss

    @property
    def smallest_structure(self) -> ModelStructure:
        """The structure that a numeric size requests, or the first that a search may choose."""
        n_terms = int(self.n_terms or 1)
        smooth = bool(self.smooth)
        if self.searching:
            k = int(self.block_size or 1)
            n_blocks = 2 if smooth or (n_terms > 1 and k == 1) else 1
            return ModelStructure(n_terms, n_blocks, k, smooth)
        size = int(self.size)
        limit = min(self.max_block_size, size)
        k = int(self.block_size or (1 if smooth or size % limit else limit))
        return ModelStructure(n_terms, size // k, k, smooth)

    def allows(self, structure: ModelStructure) -> bool:
        """Return whether a search may choose this structure."""
        return (
            self.n_terms in (None, structure.n_terms)
            and self.block_size in (None, structure.block_size)
            and self.smooth in (None, structure.smooth)
            and structure.block_size <= self.max_block_size
            and (self.allows_smoothing or not structure.smooth)
            and (self.allows_quadratic or not structure.quadratic_rank)
        )

    def create_generator(self) -> np.random.Generator:
        seed = self.random_state
        if isinstance(seed, np.random.RandomState):  # which cannot spawn generators
            seed = seed.randint(2**31)
        return validation.create_generator(seed)

    def create_objective(self) -> ConvexObjective:
        """Return the loss and the bound. The slope limits follow once the scaling is known."""
        loss = create_loss(self.loss_name, self.quantile)
        bound_sign = self.sign if self.bound == "upper" else -self.sign
        return ConvexObjective(
            loss if self.sign > 0 else loss.negate(),
            BoundConstraint(bound_sign) if self.bound else None,
        )

    def check_limits(self, feature_count: int) -> None:
        """Refuse a fit that exceeds the stated limits or the available memory."""
        if feature_count > MAX_FEATURES:
            raise InputError(
                f"X has {feature_count:,} features, and the limit is {MAX_FEATURES:,}; select or "
                "combine features first"
            )
        structure = self.smallest_structure
        column_count = feature_count + self.fit_intercept
        count = structure.n_entries * column_count
        subject = f"this shape ({structure}) in {format_count(feature_count, 'feature')}"
        hint: list[MessagePart] = ["lower ", Parameter("size"), ", ", Parameter("block_size")]
        hint += [" or ", Parameter("n_terms")]
        if count > MAX_PARAMETERS:
            largest = int(np.sqrt(2 * (MAX_PARAMETERS // column_count) + 0.25) - 0.5)
            raise InputError(
                f"{subject} has {count:,} parameters, and the limit is {MAX_PARAMETERS:,}; ",
                *hint,
                f" (one block of size {largest} would fit)",
            )
        # JᵀWJ and its packed form for each start, a damped copy and its Cholesky factor.
        start_count = 1 if isinstance(self.n_init, str) else self.n_init
        check_memory((2 + 2 * start_count) * 8.0 * count**2, subject, *hint)

    def _find_conflict(self) -> tuple[MessagePart, ...] | None:
        """Return the message for the first pair of settings that contradict each other."""

        def show(name: str) -> Parameter:
            return Parameter(name, getattr(self, name))

        k = self.block_size
        if k and not self.searching and int(self.size) % k:
            return show("block_size"), " does not divide ", show("size"), "; use a divisor"
        if k and k > _MAX_BLOCK_SIZE.get(self.cone or "", k):
            return (
                show("cone"), f" does not allow blocks of size {k}; lower ",
                Parameter("block_size"), " or use ", Parameter("cone", "sdp"),
            )  # fmt: skip
        if self.smooth and not self.fit_intercept:
            return (
                "a soft maximum is not positively homogeneous, as ", show("fit_intercept"),
                " requires; omit ", show("smooth"),
            )  # fmt: skip
        if self.smooth and not self.allows_smoothing:
            return (
                show("cone"), " cannot express a soft maximum; omit ", show("smooth"), " or use ",
                Parameter("cone", "gp"),
            )  # fmt: skip
        if self.smooth and self.smallest_structure.n_blocks == 1:
            return (
                show("smooth"), " takes a soft maximum over the blocks, and ", show("size"),
                " leaves only one; increase it, or lower ", Parameter("block_size"),
            )  # fmt: skip
        if self.quadratic and not self.allows_quadratic:
            other = show("cone" if self.fit_intercept else "fit_intercept")
            return other, " cannot express a quadratic term; omit ", show("quadratic")
        if self.log_y and LOSSES[self.loss_name].is_relative:
            return (
                show("loss"), " and ", show("log"),
                " would take the logarithm of y twice; use one of them",
            )  # fmt: skip
        if self.max_error is not None and not self.searching:
            return show("max_error"), " chooses the size; omit ", show("size")
        if self.max_error is not None and self.loss not in ("auto", "minimax"):
            return show("max_error"), " minimizes the largest error; omit ", show("loss")
        if self.quantile != 0.5 and not has_level(self.loss_name):
            return (
                show("quantile"), " has no effect on ", show("loss"), "; add ",
                Parameter("loss", "quantile"),
            )  # fmt: skip
        return None
