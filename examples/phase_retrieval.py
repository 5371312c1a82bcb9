"""Recover a complex image from the photon counts of eight coded diffraction patterns."""

import numpy as np
from scipy.sparse.linalg import LinearOperator

import spectraplex as sx

SIDE = 64
PHOTONS = 200

rng = np.random.default_rng(0)
radius = np.hypot(*np.mgrid[-1 : 1 : SIDE * 1j, -1 : 1 : SIDE * 1j])
image = np.sqrt(PHOTONS) * np.where(radius < 0.6, 0.5, 1) * np.exp(6j * radius**2)
masks = np.exp(2j * np.pi * rng.random((8, SIDE, SIDE)))


def apply_forward(pixels):
    return np.fft.fft2(masks * pixels.reshape(SIDE, SIDE), norm="ortho").ravel()


def apply_adjoint(fields):
    return (masks.conj() * np.fft.ifft2(fields.reshape(masks.shape), norm="ortho")).sum(axis=0)


A = LinearOperator((masks.size, image.size), apply_forward, apply_adjoint, dtype=complex)
counts = rng.poisson(np.abs(apply_forward(image)) ** 2)
result = sx.retrieve_phase(A, counts, shape=image.shape)
print(result.report)
aligned = result.signal * np.exp(1j * np.angle(np.vdot(result.signal, image)))
print(f"\nrelative error {np.linalg.norm(aligned - image) / np.linalg.norm(image):.3f}")
