"""The command as a process: signals, garbage collection and closed pipes."""

import atexit
import contextlib
import gc
import os
import signal
import sys
import threading
from types import FrameType

# Imports create long-lived objects, and scanning them for cycles took a third of a small fit.
_GC_THRESHOLD = 200_000


def run_process() -> int:
    """Run the command in `sys.argv`. A signal unwinds it, which removes its temporary files."""
    received_signals = []

    def interrupt(number: int, _: FrameType | None) -> None:
        received_signals.append(number)
        raise KeyboardInterrupt

    def retry_interrupt(unraisable: sys.UnraisableHookArgs) -> None:
        """Python prints and discards an exception in a finalizer, so raise it again later."""
        if received_signals:
            threading.Timer(0.01, signal.raise_signal, received_signals[:1]).start()
        else:
            sys.__unraisablehook__(unraisable)

    try:
        sys.unraisablehook = retry_interrupt
        for number in (signal.SIGINT, signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, interrupt)
        gc.set_threshold(_GC_THRESHOLD)
        atexit.register(gc.freeze)
        from spectraplex.cli.application import run_command

        status = run_command(sys.argv[1:])
    except BaseException:
        # An interrupted import or class definition may raise another type of exception.
        if not received_signals:
            raise
    if received_signals:
        with contextlib.suppress(OSError):
            print("spectraplex: interrupted", file=sys.stderr)
    _flush_streams()
    if received_signals:
        os._exit(128 + received_signals[0])  # sys.exit would wait for the fitting threads.
    return status


def _flush_streams() -> None:
    """Redirect closed pipes, since the interpreter flushes again at exit and would report them."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
