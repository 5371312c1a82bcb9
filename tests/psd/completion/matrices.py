"""Random test matrices."""

import numpy as np


def draw_symmetric(rng, size):
    """Entries uniform on (-1, 1), and a zero diagonal."""
    upper = np.triu(rng.uniform(-1, 1, (size, size)), 1)
    return upper + upper.T


def draw_low_rank(rng, size, rank, field=float):
    factor = rng.standard_normal((size, rank * (2 if field is complex else 1))).view(field)
    return factor @ factor.conj().T


def remove_entries(rng, matrix, fraction, diagonal=False):
    missing = np.triu(rng.random(matrix.shape) < fraction, 0 if diagonal else 1)
    return np.where(missing | missing.T, np.nan, matrix)


def create_block_mask(size, *blocks):
    mask = np.zeros((size, size), bool)
    for block in blocks:
        mask[block, block] = True
    return mask
