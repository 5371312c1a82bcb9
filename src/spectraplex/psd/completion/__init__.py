"""Completion of a positive semidefinite matrix, and repair of an indefinite one."""
