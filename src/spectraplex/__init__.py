"""Regression with semidefinite structure: convex regression and PSD trace regression."""

import lazy_loader

# The public names are listed in __init__.pyi and imported on first use, because scikit-learn alone
# takes longer to import than most fits take to run.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
