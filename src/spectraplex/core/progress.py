"""Progress messages on standard error."""

import contextlib
import sys
import threading
import time
from types import TracebackType
from typing import TYPE_CHECKING, Self

from spectraplex.core.validation import check_boolean

if TYPE_CHECKING:
    from rich.status import Status

# With verbose=None, a fit that ends within this time shows no progress.
PROGRESS_DELAY_SECONDS = 1.0


def print_stderr(message: str) -> None:
    """Write a line to standard error. A closed stream does not interrupt the fit."""
    with contextlib.suppress(OSError):
        print(message, file=sys.stderr)


class Progress:
    """Progress on standard error.

    `verbose=None` shows one changing line on a terminal once the fit has run for `delay_seconds`,
    `True` prints every update, and `False` prints nothing.
    """

    def __init__(self, verbose: bool | None, delay_seconds: float = PROGRESS_DELAY_SECONDS) -> None:
        check_boolean("verbose", verbose, allow=[None])
        self._delay_seconds = delay_seconds
        self._verbose = verbose
        self._started = time.perf_counter()
        self._status: Status | None = None
        self._lock = threading.Lock()

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._started

    @property
    def enabled(self) -> bool:
        """Whether an update may be shown, so that formatting one is useful."""
        return self.seconds >= self._delay_seconds if self._verbose is None else bool(self._verbose)

    def update(self, message: str) -> None:
        if self._verbose:
            print_stderr(f"{self.seconds:7.2f} s  {message}")
        elif self.enabled and sys.stderr.isatty():
            from rich.console import Console
            from rich.text import Text

            with self._lock:
                if self._status is None:
                    self._status = Console(stderr=True).status("")
                    self._status.start()
            self._status.update(Text(f"{message} ({self.seconds:.0f} s)"))

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        error_type: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if self._status is not None:
            self._status.stop()
