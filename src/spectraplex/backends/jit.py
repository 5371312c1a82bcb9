"""Compilation of kernels with Numba, and their cache on disk."""

import contextlib
import functools
import hashlib
import pickle
from collections.abc import Callable, Hashable, Iterator
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, codegen, event

from spectraplex.backends.llvm import SinglePassCompiler
from spectraplex.core.progress import print_stderr

# Numba creates the attributes of this module from the environment.
_config: Any = numba.core.config
# Numba's types, such as SIMD vectors, replace the annotated ones in compiled code.
type CompiledFunction = Callable[..., Any]

_TARGET_FEATURES = (
    codegen.get_host_cpu_features() if _config.CPU_FEATURES is None else _config.CPU_FEATURES
)
# The rows in one SIMD value. Four registers hide the latency of a multiply-add. The count follows
# Numba's target, which is part of the cache key, and not the host, which is not.
LANE_COUNT = 32 if "+avx512f" in _TARGET_FEATURES.split(",") else 16

# These fastmath flags allow vectorised sums and fused multiply-adds, and preserve NaN and infinity.
_FASTMATH_FLAGS = ("contract", "nsz", "reassoc")
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def subroutine(function: CompiledFunction) -> CompiledFunction:
    """Compile a function that only kernels call. It has no Python wrapper, to compile faster."""
    return _create_dispatcher(function, no_cpython_wrapper=True)


def kernel(function: CompiledFunction) -> CompiledFunction:
    """Compile a function that Python calls: serial, without the GIL, and cached on disk.

    The kernels and subroutines that it calls must be defined in its own directory. `function` may
    itself be a subroutine: calling a kernel from another one would compile its code twice.
    """
    function = getattr(function, "py_func", function)
    dispatcher = _create_dispatcher(function)
    try:
        cache = caching.FunctionCache(function)
    except RuntimeError:  # no cache directory is writable, so each process compiles
        return dispatcher
    fingerprint = _compute_fingerprint(Path(function.__code__.co_filename).parent)
    cache_file = _VerifiedCacheFile(cache.cache_path, cache._impl.filename_base, fingerprint)
    _replace_attribute(cache, "_cache_file", cache_file)
    _replace_attribute(dispatcher, "_cache", cache)
    return dispatcher


def _create_dispatcher(function: CompiledFunction, **options: object) -> CompiledFunction:
    compile_lazily: CompiledFunction = numba.njit
    with _enable_jit():
        return compile_lazily(
            function,
            fastmath=set(_FASTMATH_FLAGS),
            pipeline_class=SinglePassCompiler,
            **_OPTIONS,
            **options,
        )


@contextlib.contextmanager
def _enable_jit() -> Iterator[None]:
    """Override NUMBA_DISABLE_JIT, because kernels with SIMD intrinsics cannot be interpreted."""
    disabled = _config.DISABLE_JIT
    _config.DISABLE_JIT = 0
    try:
        yield
    finally:
        _config.DISABLE_JIT = disabled


def _replace_attribute(owner: object, name: str, value: object) -> None:
    """Replace a private attribute of Numba's. Setting an unused one could serve stale kernels."""
    if name not in vars(owner):
        raise ImportError(
            f"Numba {numba.__version__} has no attribute {type(owner).__name__}.{name}, which the "
            "kernel cache requires; upgrade spectraplex, or install numba==0.68.*"
        )
    setattr(owner, name, value)


@functools.cache
def _compute_fingerprint(directory: Path) -> bytes:
    """Hash the compiler options and every module in `directory` that imports this one.

    Numba's own stamp covers only the kernel's file, and misses a change in a callee.
    """
    sources = [path.read_bytes() for path in sorted(directory.glob("*.py"))]
    digest = hashlib.sha256(repr((LANE_COUNT, _FASTMATH_FLAGS, _OPTIONS)).encode())
    digest.update(b"".join(source for source in sources if __name__.encode() in source))
    return digest.digest()


class _VerifiedCacheFile(caching.IndexDataCacheFile):
    """A cache in which a truncated, stale or mismatched entry is a miss.

    Numba numbers its data files without a lock, so concurrent processes can leave an index that
    points at another signature's code. Each entry therefore stores its own key.
    """

    def __init__(self, directory: str, base_name: str, fingerprint: bytes) -> None:
        super().__init__(directory, base_name, fingerprint)
        self.fingerprint = fingerprint

    def save(self, key: Hashable, data: object) -> None:
        with contextlib.suppress(OSError):  # a full disk costs only a later compilation
            super().save(key, (self.fingerprint, key, data))

    def load(self, key: Hashable) -> object:
        try:
            entry = super().load(key)
        except EOFError, pickle.UnpicklingError:
            self.flush()
            return None
        return entry[2] if entry and entry[:2] == (self.fingerprint, key) else None


class _CompilationListener(event.Listener):
    """Announces the first compilation, and keeps the JIT enabled during each.

    Numba sends no event on a cache hit, and holds its compiler lock during these.
    """

    def __init__(self) -> None:
        self.announced = False
        self.contexts: list[contextlib.ExitStack] = []

    def on_start(self, started: event.Event) -> None:
        self.contexts.append(contextlib.ExitStack())
        if started.data["dispatcher"].__module__.startswith("spectraplex."):
            self.contexts[-1].enter_context(_enable_jit())
            if not self.announced:
                self.announced = True
                print_stderr("spectraplex: compiling for this machine; later runs reuse the result")

    def on_end(self, ended: event.Event) -> None:
        self.contexts.pop().close()


event.register("numba:compile", _CompilationListener())
