from .convex.body import Spectratope as Spectratope
from .convex.function import SpectrahedralFunction as SpectrahedralFunction
from .convex.least_squares.estimator import ConvexLeastSquares as ConvexLeastSquares
from .convex.loading import load as load
from .drawing import plot as plot
from .report import IdentifiabilityWarning as IdentifiabilityWarning
from .report import Report as Report
from .report import ShapeWarning as ShapeWarning
