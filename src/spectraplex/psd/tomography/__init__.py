"""Quantum state and process tomography. `spectraplex.tomography` holds the public names."""
