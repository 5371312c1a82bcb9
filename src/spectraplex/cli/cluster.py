"""The `--cluster` option."""

import contextlib
import logging
import signal
import tempfile
from collections.abc import Iterator
from typing import TYPE_CHECKING

from spectraplex.backends.threads import count_threads
from spectraplex.core.formatting import quote_name
from spectraplex.core.optional import import_optional

if TYPE_CHECKING:
    from distributed import Client, LocalCluster

_LOOPBACK = "127.0.0.1"
# Dask's default timeout of 30 s is too long for a mistyped address.
_CONNECT_TIMEOUT_SECONDS = 3


@contextlib.contextmanager
def connect_cluster(address: str | None, n_jobs: int | None = None) -> Iterator[Client | None]:
    """Activate a client of the scheduler at `address`, or of a new cluster if it is "local"."""
    if address is None:
        yield None
        return
    distributed = import_optional("distributed", "dask")
    with contextlib.ExitStack() as stack:
        if address == "local":
            directory = stack.enter_context(tempfile.TemporaryDirectory(prefix="spectraplex-"))
            stack.enter_context(import_optional("dask").config.set(temporary_directory=directory))
            cluster = stack.enter_context(_start_local_cluster(count_threads(n_jobs)))
            client = stack.enter_context(distributed.Client(cluster))
            client.run(_ignore_sigint)
        else:
            client = stack.enter_context(_connect_client(address))
        try:
            yield client
        except (distributed.KilledWorker, distributed.CancelledError) as error:
            raise OSError(
                f"the cluster failed ({error}); check its logs, and give the workers more memory "
                "or smaller files"
            ) from error


def _start_local_cluster(n_workers: int) -> LocalCluster:
    """Anyone who can reach a scheduler can run code on it, so every port is on loopback."""
    from distributed import LocalCluster

    return LocalCluster(
        n_workers=n_workers,
        threads_per_worker=1,
        host=_LOOPBACK,
        dashboard_address=f"{_LOOPBACK}:0",
        scheduler_kwargs={"dashboard": False},
        silence_logs=logging.CRITICAL,
    )


def _ignore_sigint() -> None:
    """Ctrl-C also reaches the workers, which would each print a traceback."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def _connect_client(address: str) -> Client:
    from distributed import Client

    try:
        return Client(address, timeout=_CONNECT_TIMEOUT_SECONDS)
    except (OSError, ValueError) as error:
        raise OSError(
            f"no Dask scheduler answers at {quote_name(address)} ({error}); give the address that "
            '`dask scheduler` printed, such as tcp://HOST:8786, or "local"'
        ) from error
