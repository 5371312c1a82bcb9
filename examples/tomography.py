"""Estimate a noisy three-qubit GHZ state from counts with readout errors."""

import functools
import itertools

import numpy as np

import spectraplex as sx

ROTATIONS = {"X": [[1, 1], [1, -1]], "Y": [[1, -1j], [1, 1j]], "Z": np.sqrt(2) * np.eye(2)}
READOUT = [np.array([[0.98, 0.06], [0.02, 0.94]])] * 3
WHITE_NOISE = 0.04

rng = np.random.default_rng(0)
ghz = np.array([1, 0, 0, 0, 0, 0, 0, 1]) / np.sqrt(2)
counts = {}
for basis in itertools.product("XYZ", repeat=3):
    amplitudes = functools.reduce(np.kron, [ROTATIONS[letter] for letter in basis]) @ ghz
    probabilities = ((1 - WHITE_NOISE) * np.abs(amplitudes) ** 2 + WHITE_NOISE) / 8
    sample = rng.multinomial(2000, functools.reduce(np.kron, READOUT) @ probabilities)
    counts["".join(basis)] = {f"{outcome:03b}": count for outcome, count in enumerate(sample)}

state = sx.tomography.fit_state(counts, readout=READOUT)
print(state.report)
lower, upper = state.fidelity_interval(ghz)
print(f"\nfidelity {state.fidelity(ghz):.3f} ({lower:.3f} to {upper:.3f})")
print(f"true fidelity {1 - WHITE_NOISE * 7 / 8}")
print(f"without the readout model: {sx.tomography.fit_state(counts).fidelity(ghz):.3f}")
