"""The designs of trace regression: how each measurement depends on the matrix."""

from spectraplex.psd.designs.base import Design
from spectraplex.psd.designs.dense import Dense
from spectraplex.psd.designs.distances import Distances
from spectraplex.psd.designs.entries import Entries
from spectraplex.psd.designs.pauli import Pauli
from spectraplex.psd.designs.quadratic import LowRank, Operator, RankOne

__all__ = ["Dense", "Design", "Distances", "Entries", "LowRank", "Operator", "Pauli", "RankOne"]
