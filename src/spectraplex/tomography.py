"""Quantum tomography: a density matrix or a Choi matrix from measured counts."""

from spectraplex.psd.tomography.functionals import compute_concurrence, compute_purity
from spectraplex.psd.tomography.process import Process, fit_process
from spectraplex.psd.tomography.qiskit_plugin import qiskit_fitter
from spectraplex.psd.tomography.report import GoodnessOfFitWarning, TomographyReport
from spectraplex.psd.tomography.state import State, fit_state

__all__ = [
    "GoodnessOfFitWarning",
    "Process",
    "State",
    "TomographyReport",
    "compute_concurrence",
    "compute_purity",
    "fit_process",
    "fit_state",
    "qiskit_fitter",
]
