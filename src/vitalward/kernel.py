"""The one way that per-sample and per-beat loops are compiled, and kept compiled."""

import re
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar, overload

import numba
from numba.core.caching import (
    CompileResultCacheImpl,
    FunctionCache,
    IndexDataCacheFile,
    InTreeCacheLocator,
)
from numba.core.runtime import rtsys

Function = TypeVar("Function", bound=Callable[..., Any])

_PACKAGE = Path(__file__).parent
_IMPORT = re.compile(rb"^from vitalward\.([\w.]+) import (\([^)]*\)|.*)", re.MULTILINE)
# Stands for this file in the stamps. Change it with any option that alters the compiled code.
_OPTIONS_STAMP = 0xC71D790C


@overload
def kernel(function: Function, /) -> Function: ...
@overload
def kernel(**options: Any) -> Callable[[Function], Function]: ...
def kernel(function: Any = None, /, **options: Any) -> Any:
    """Compile with numba, cached on disk, with numpy's rules for division by zero."""
    if function is None:
        return partial(kernel, **options)
    compiled = numba.njit(error_model="numpy", **options)(function)
    if not numba.config.DISABLE_JIT:
        compiled._cache = _Cache(function)
    return compiled


class _Unwritable(InTreeCacheLocator):  # type: ignore[misc]
    """The last resort. numba would refuse even to import a kernel that it has nowhere to keep."""

    def ensure_cache_path(self) -> None:
        pass


class _Folders(CompileResultCacheImpl):  # type: ignore[misc]
    _locator_classes = (*CompileResultCacheImpl._locator_classes, _Unwritable)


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

    _impl_class = _Folders

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        source = Path(function.__code__.co_filename)
        folders = [self._cache_path, str(source.with_name("__pycache__"))]
        self._cache_file = _Files(folders, self._impl.filename_base, _stamp(source))

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Compiled code needs only the runtime. numba would also load its compiler, for 0.2 s."""
        rtsys.initialize(context)
        return self._load_overload(signature, context)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):
            self._save_overload(signature, compiled)


@cache
def _stamp(path: Path) -> tuple[int, ...]:
    """Checksums of a file and of all ours that it imports, directly or not."""
    files = [path]
    for file in files:
        files += [other for other in _read(file)[1] if other not in files]
    return tuple(_read(file)[0] for file in files)


@cache
def _read(path: Path) -> tuple[int, list[Path]]:
    """A file's checksum, and the files that its imports name."""
    if path == _PACKAGE / "kernel.py":
        return _OPTIONS_STAMP, []
    source = path.read_bytes()
    named = []
    for module, names in _IMPORT.findall(source):
        home = _PACKAGE.joinpath(*module.decode().split("."))
        if not home.is_dir():
            named.append(home.with_suffix(".py"))
            continue
        for name in re.findall(r"\w+", names.decode()):
            submodule = home / f"{name}.py"
            named.append(submodule if submodule.is_file() else home / "__init__.py")
    return zlib.crc32(source), list(dict.fromkeys(named))
