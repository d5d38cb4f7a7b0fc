"""Keeps compiled kernels on disk, and loads them without the compiler."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from llvmlite import binding as llvm
from numba.core.caching import (
    CompileResultCacheImpl,
    FunctionCache,
    IndexDataCacheFile,
    InTreeCacheLocator,
)
from numba.core.runtime import rtsys

_NO_BITCODE = llvm.parse_assembly("").as_bitcode()


def cached_dispatcher(
    function: Callable[..., Any], options: dict[str, Any], stamp: tuple[int, ...]
) -> Any:
    """Code that was compiled under another `stamp` is compiled again."""
    dispatcher = numba.njit(**options)(function)
    if not numba.config.DISABLE_JIT:
        dispatcher._cache = _Cache(function, stamp)
    return dispatcher


class _Unwritable(InTreeCacheLocator):  # type: ignore[misc]
    """The last resort. numba would refuse even to import a kernel that it has nowhere to keep."""

    def ensure_cache_path(self) -> None:
        pass


class _Loader(CompileResultCacheImpl):  # type: ignore[misc]
    _locator_classes = (*CompileResultCacheImpl._locator_classes, _Unwritable)

    def rebuild(self, context: Any, saved: Any) -> Any:
        """A kernel is kept as machine code, and as bitcode for the compiling of its callers.

        Parsing the bitcode is half the cost of a load, so it waits until a caller needs it.
        """
        (name, kind, (code, bitcode)), description, *rest = saved
        entries = description.llvm_func_name, description.llvm_cpython_wrapper_name
        context.codegen()._engine._defined_symbols |= {e for e in entries if e.encode() in code}
        compiled = super().rebuild(context, ((name, kind, (code, _NO_BITCODE)), description, *rest))
        compiled.library._get_module_for_linking = cache(lambda: llvm.parse_bitcode(bitcode))
        return compiled


class _Files:
    """Reads from any of the folders, and writes to the first. A failure only costs a compilation.

    numba writes a kernel's index before its code, so after a full disk or a race the index can name
    other code. The code therefore carries its own stamp and key.
    """

    def __init__(self, folders: list[str], name: str, stamp: tuple[int, ...]) -> None:
        self._files = [IndexDataCacheFile(folder, name, stamp) for folder in dict.fromkeys(folders)]
        self._stamp = stamp

    def load(self, key: Any) -> Any:
        for file in self._files:
            with suppress(Exception):  # cut short, unreadable, or naming a class that is gone
                if (saved := file.load(key)) and saved[:2] == (self._stamp, key):
                    return saved[2]
        return None

    def save(self, key: Any, code: Any) -> None:
        try:
            self._files[0].load(key)
        except Exception:
            self.flush()
        self._files[0].save(key, (self._stamp, key, code))

    def flush(self) -> None:
        self._files[0].flush()


class _Cache(FunctionCache):  # type: ignore[misc]
    """numba's own watches only the file that defines a kernel. After an update that changed a
    constant or a record's layout in another file, it would run the old code on the new data.

    It also passes over a folder that it cannot write to, such as that of a read-only install.
    """

    _impl_class = _Loader

    def __init__(self, function: Callable[..., Any], stamp: tuple[int, ...]) -> None:
        super().__init__(function)
        source = Path(function.__code__.co_filename)
        folders = [self._cache_path, str(source.with_name("__pycache__"))]
        # numba's key leaves this setting out, and would give a fuzzer unchecked code.
        name = self._impl.filename_base + "-checked" * bool(numba.config.BOUNDSCHECK)
        self._cache_file = _Files(folders, name, stamp)

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Compiled code needs only the runtime. numba would also load its compiler, for 0.2 s."""
        rtsys.initialize(context)
        return self._load_overload(signature, context)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):
            self._save_overload(signature, compiled)
