"""A small function as a formula, in Python's syntax."""

from collections.abc import Iterable, Sequence

import numpy as np

from spectraplex.convex.definition import FunctionDefinition, LinearFeature, decompose_2x2
from spectraplex.convex.model.transforms import get_feature_names
from spectraplex.core.formatting import quote_name

# A formula with more coefficients than this does not fit on a screen.
_MAX_COEFFICIENTS = 80
_SIGNIFICANT_DIGITS = 6


def format_formula(function: FunctionDefinition) -> str | None:
    """Return `target = expression`, or None for a large function or one with parameter features."""
    count = function.blocks.size + sum(len(item.levels) for item in function.categorical.values())
    if function.basis:
        return None
    if (
        count + (function.quadratic_factor.size if function.quadratic_term else 0)
        > _MAX_COEFFICIENTS
    ):
        return None
    return _FormulaWriter(function).format_equation()


class _FormulaWriter:
    def __init__(self, function: FunctionDefinition) -> None:
        self.function = function
        self.names = [_format_name(name) for name in get_feature_names(function)]
        template = "log({})" if function.log_x else "{}"
        self.variables = [template.format(self.names[i]) for i in function.variable_indices]
        # A feature that is far from the origin, such as a timestamp, needs more digits.
        self.digits = _SIGNIFICANT_DIGITS
        if function.polytope:
            lower, upper, *_ = function.polytope
            ratios = np.abs(upper[upper > lower]) / (upper - lower)[upper > lower]
            self.digits += int(np.log10(ratios.max(initial=1)))

    def format_equation(self) -> str:
        function = self.function
        parts = list(map(self._format_term, function.blocks, function.temperatures, strict=True))
        if function.quadratic_term:
            factor = function.quadratic_factor / np.sqrt(2)
            sign = "" if function.sign > 0 else "-"
            parts += [f"{sign}({self._format_affine(column)})**2" for column in factor.T]
        offsets = []
        for feature in function.linear:
            name = self.names[feature.index]
            if isinstance(feature, LinearFeature):
                offsets.append(f"{feature.coefficient:.{self.digits}g}*{name}")
            else:
                pairs = zip(map(quote_name, feature.levels), feature.offsets, strict=True)
                table = ", ".join(f"{level}: {offset:.{self.digits}g}" for level, offset in pairs)
                offsets.append(f"{{{table}}}[{name}]")
        if function.multiplicative:
            expression = f"({_join_sum(parts)}) * exp({_join_sum(offsets)})"
        else:
            expression = _join_sum(parts + offsets)
        expression = f"exp({expression})" if function.log_y else expression
        return f"{_format_name(function.target_name or 'f')} = {expression}"

    def _format_term(self, pencil: np.ndarray, temperature: float) -> str:
        pieces = [self._format_block(block) for block in pencil.swapaxes(0, 1)]
        if len(pieces) == 1:
            return pieces[0]
        lines = "".join(f"\n    {piece}," for piece in pieces)
        if temperature == 0:
            return f"{'max' if self.function.sign > 0 else 'min'}({lines}\n)"
        scale = f"{self.function.sign * temperature:.{self.digits}g}"
        return f"{scale}*log(sum(exp(piece/{scale}) for piece in [{lines}\n]))"

    def _format_block(self, block: np.ndarray) -> str:
        is_convex = self.function.sign > 0
        if block.shape[-1] == 1:
            return self._format_affine(block[:, 0, 0])
        if block.shape[-1] == 2:
            center, first, second = map(self._format_affine, decompose_2x2(block))
            return f"{center} {'+' if is_convex else '-'} hypot({first}, {second})"
        rows = (", ".join(map(self._format_affine, row)) for row in np.moveaxis(block, 0, 2))
        lines = "".join(f"\n    [{row}]," for row in rows)
        return f"{'max' if is_convex else 'min'}(eigvalsh([{lines}\n]))"

    def _format_affine(self, coefficients: Sequence[float] | np.ndarray) -> str:
        factors = [*(f"*{name}" for name in self.variables), ""]
        pairs = zip(coefficients, factors, strict=True)
        return _join_sum(f"{value:.{self.digits}g}{factor}" for value, factor in pairs if value)


def _join_sum(terms: Iterable[str]) -> str:
    first, *others = list(terms) or ["0"]
    return first + "".join(f" - {term[1:]}" if term[0] == "-" else f" + {term}" for term in others)


def _format_name(name: str) -> str:
    return name if name.isidentifier() else quote_name(name)
