"""Optional dependencies."""

import importlib
from types import ModuleType


def import_optional(module: str, extra: str | None = None) -> ModuleType:
    """Import `module`, or raise an error with the command that installs it or its `extra`."""
    package = module.partition(".")[0]
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        hint = (
            f'install the "{extra}" extra, from a clone of spectraplex: pip install ".[{extra}]"'
            if extra
            else f"install it: pip install {package}"
        )
        raise ModuleNotFoundError(f"this needs {package}; {hint}", name=error.name) from error
