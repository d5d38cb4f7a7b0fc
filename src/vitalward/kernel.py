"""The one way that per-sample and per-beat loops are compiled.

numba takes as long to import as the rest of most commands, so it loads when a kernel is first used.
"""

import re
import zlib
from collections.abc import Callable
from functools import cache, cached_property, partial, update_wrapper
from operator import attrgetter
from pathlib import Path
from typing import Any, TypeVar, overload

Function = TypeVar("Function", bound=Callable[..., Any])

_PACKAGE = Path(__file__).parent
_IMPORT = re.compile(rb"from vitalward\.([\w.]+) import (\([^)]*\)|.*)")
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
    return _Kernel(function, {"error_model": "numpy", **options})


class _Kernel:
    """Stands for numba's dispatcher, to Python and to other kernels, and makes it on first use."""

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        update_wrapper(self, function)
        # Stamped now: by the first use, an update may have replaced the files that were imported.
        self._recipe = function, options, _stamp(function.__code__.co_filename)

    @cached_property
    def _dispatcher(self) -> Any:
        from vitalward.kernel_cache import cached_dispatcher

        return cached_dispatcher(*self._recipe)

    __call__ = property(attrgetter("_dispatcher"))  # a method would double the cost of a call

    def __getattr__(self, name: str) -> Any:
        return getattr(self._dispatcher, name)


@cache
def _stamp(path: str) -> tuple[int, ...]:
    """Checksums of a file and of all ours that it imports, directly or not."""
    files = [path]
    for file in files:
        files += [other for other in _read(file)[1] if other not in files]
    return tuple(_read(file)[0] for file in files)


@cache
def _read(path: str) -> tuple[int, list[str]]:
    """A file's checksum, and the files that its imports name."""
    if path == __file__:
        return _OPTIONS_STAMP, []
    source = Path(path).read_bytes()
    named = []
    for module, names in _IMPORT.findall(source):
        if file := _module_file(home := module.decode()):
            named.append(file)
            continue
        for name in re.findall(r"\w+", names.decode()):
            named.append(_module_file(f"{home}.{name}") or _module_file(f"{home}.__init__"))
    return zlib.crc32(source), list(dict.fromkeys(named))


@cache
def _module_file(module: str) -> str:
    """Empty for a package, or for a name that is no module."""
    path = _PACKAGE / f"{module.replace('.', '/')}.py"
    return str(path) if path.is_file() else ""
