"""Fits that minimize the largest error, or that meet a limit on it with the least structure."""
