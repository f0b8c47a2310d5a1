"""The compiler options and the disk cache of every Numba kernel."""

import pickle
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

# Numba loads SciPy's BLAS at the first kernel call, possibly in a worker thread, which cannot set
# BLAS thread limits. Loaded here, it is covered by any limit set after a kernel is imported.
import scipy.linalg  # noqa: F401
from numba import njit
from numba.core import serialize
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

# Reassociation lets loops vectorize. NaN and infinity keep their semantics, to detect divergence.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "fastmath": {"reassoc", "contract", "nsz", "arcp"},
    "error_model": "numpy",
}


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile `function` on first use, and cache it on disk if there is a writable directory."""
    dispatcher: Any = njit(pipeline_class=_KernelCompiler, **_OPTIONS)(function)
    with suppress(RuntimeError):  # no writable cache directory
        dispatcher._cache = _VerifiedCache(function)
    return dispatcher


class _KernelCompiler(Compiler):
    """Numba's default pipeline, with a `_SelfContainedLibrary` as its output."""

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        library = _SelfContainedLibrary(self.state.targetctx.codegen(), function.__qualname__)
        library.enable_object_caching()
        self.state.library = library
        return super().compile_extra(function)


class _SelfContainedLibrary(JITCodeLibrary):
    """Machine code that always calls its private copy of each callee.

    Numba copies a callee into its caller and optimizes it again, which can reassociate its sums.
    The copy is a weak symbol, so the definition that was loaded first would run: the callee's
    original after compilation, but the copy after loading the caller from the cache.
    """

    def _optimize_final_module(self) -> None:
        super()._optimize_final_module()
        # After optimization, since the linkage affects inlining.
        for function in self.get_defined_functions():
            # Compiled Python functions have mangled names. Numba's runtime functions do not.
            if function.linkage.name == "linkonce_odr" and function.name.startswith("_ZN"):
                function.linkage = "internal"


class _VerifiedCache(FunctionCache):
    """The cache of `njit(cache=True)`, in which a corrupt file is a cache miss."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = _VerifiedCacheFile(
            self.cache_path,
            f"{self._impl.filename_base}.crc32",  # Numba's reader cannot load these entries
            (self._impl.locator.get_source_stamp(), _compute_source_checksum()),
        )


@cache
def _compute_source_checksum() -> int:
    """Return the CRC-32 of the modules in `ops`, so that a change to one invalidates the cache.

    Numba checks only a kernel's source file, and so misses callees in others and `_OPTIONS`.
    """
    paths = sorted(Path(__file__).parent.glob("*.py"))
    return zlib.crc32(b"".join(path.read_bytes() for path in paths))


class _VerifiedCacheFile(IndexDataCacheFile):
    """Stores each entry with a checksum, since corrupt machine code would load and then run."""

    def save(self, key: Any, data: Any) -> None:
        payload = serialize.dumps((key, data))
        with suppress(OSError):  # the kernel is already compiled, so a full disk is not an error
            super().save(key, (zlib.crc32(payload), payload))

    def load(self, key: Any) -> Any:
        # Unpickling a corrupt file can raise any exception.
        with suppress(Exception):
            if (entry := super().load(key)) is None:
                return None
            checksum, payload = entry
            if zlib.crc32(payload) == checksum:
                stored_key, data = pickle.loads(payload)
                if stored_key == key:  # a corrupt index can name another signature's data file
                    return data
        with suppress(OSError):
            self.flush()  # `save` reads the index before it adds to it
        return None
