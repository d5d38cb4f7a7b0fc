"""The one way that per-sample and per-beat loops are compiled, and kept compiled."""

import re
import zlib
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar, overload

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.runtime import rtsys

Function = TypeVar("Function", bound=Callable[..., Any])

_PACKAGE = Path(__file__).parent
_IMPORT = re.compile(rb"^from vitalward\.([\w.]+) import (\([^)]*\)|.*)", re.MULTILINE)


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


class _Cache(FunctionCache):  # type: ignore[misc]
    """numba's own watches only the file that defines a kernel. After an update that changed a
    constant or a record's layout in another file, it would run the old code on the new data."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        stamp = _stamp(Path(function.__code__.co_filename))
        self._cache_file = IndexDataCacheFile(self._cache_path, self._impl.filename_base, stamp)

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Compiled code needs only the runtime. numba would also load its compiler, for 0.2 s."""
        rtsys.initialize(context)
        return self._load_overload(signature, context)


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
