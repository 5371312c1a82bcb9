"""A Numba pipeline that optimizes and generates machine code once for each kernel.

By default Numba runs LLVM's optimizer three times on every function, together with everything that
it calls, and generates code for each. A subroutine's code is never run, because each kernel links
its own copy. Skipping that work saves a third of the compilation time.
"""

from types import SimpleNamespace
from typing import Any

import numba
from llvmlite.binding import ModuleRef
from numba.core import codegen, compiler


class _KernelLibrary(codegen.JITCodeLibrary):
    """Runs the full module pipeline once, after linking."""

    def _optimize_functions(self, ll_module: ModuleRef) -> None:
        ll_module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        manager, builder = self._codegen._module_pass_manager()
        manager.run(self._final_module, builder)


class _SubroutineLibrary(_KernelLibrary):
    """Holds unoptimized IR for linking, and has no machine code."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True
        # Numba would store the environment's address in the machine code.
        vars(self)["_codegen"] = SimpleNamespace(set_env=lambda *_: None)

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0


class SinglePassCompiler(compiler.Compiler):
    """The `pipeline_class` of every kernel and subroutine."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        is_subroutine = self.state.flags.no_cpython_wrapper
        library_class = _SubroutineLibrary if is_subroutine else _KernelLibrary
        self.state.library = library_class(self.state.targetctx.codegen(), "spectraplex")
        self.state.library.enable_object_caching()


for _name in ("_optimize_functions", "_optimize_final_module", "_finalize_final_module"):
    if not hasattr(codegen.JITCodeLibrary, _name):
        raise ImportError(
            f"Numba {numba.__version__} has no method JITCodeLibrary.{_name}, which the kernels' "
            "compiler overrides; upgrade spectraplex, or install numba==0.68.*"
        )
