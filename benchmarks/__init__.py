"""Each speed and accuracy target, measured beside its peer. Run `make bench`."""
