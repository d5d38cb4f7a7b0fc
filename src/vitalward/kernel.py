"""The one way that per-sample and per-beat loops are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, overload

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


@overload
def kernel(function: Function, /) -> Function: ...
@overload
def kernel(**options: Any) -> Callable[[Function], Function]: ...
def kernel(function: Any = None, /, **options: Any) -> Any:
    """Compile with numba, cached on disk, with numpy's rules for division by zero.

    numba's cache watches only the file that defines a kernel. After editing a kernel or constant
    that a kernel in another file uses, delete that file's `__pycache__`.
    """
    compiler = numba.njit(cache=True, error_model="numpy", **options)
    return compiler if function is None else compiler(function)
