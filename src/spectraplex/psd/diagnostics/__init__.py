"""The constants and error bounds of section 2 of Slawski, Li and Hein, for a given design.

Equation and theorem numbers in this package refer to *Regularization-Free Estimation in Trace
Regression with Symmetric Positive Semidefinite Matrices* (2015).
"""
