"""Settings of the whole process. Only the command line makes them: a library shares its process.

`python -m benchmarks tuning` measures each of them.
"""

import atexit
import ctypes
import gc
import os
import sys

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3
_own_process = False


def claim_process() -> None:
    """Call this before the first heavy import."""
    global _own_process
    _own_process = True
    collect_rarely()
    skip_unused_startup()
    keep_freed_memory()


def collect_rarely() -> None:
    """Imports make many objects that live to the end, so don't search them for cycles."""
    gc.set_threshold(1_000_000)
    atexit.register(gc.freeze)


def skip_unused_startup() -> None:
    """Keep numpy from starting a thread for each core, and pydantic from looking for plugins."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")


def keep_freed_memory() -> None:
    """Keep glibc from returning each batch's memory to the kernel, only to fault it in again."""
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_TRIM_THRESHOLD, 32 << 20)
        mallopt(_MMAP_THRESHOLD, 8 << 20)


def leave_out_dataframes() -> None:
    """Keep Arrow and ADBC from importing pandas and Polars just to see if they are installed."""
    if _own_process:
        sys.meta_path.insert(0, _NoDataFrames())


class _NoDataFrames:
    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name in ("pandas", "polars"):
            raise ModuleNotFoundError(f"{name} is left out of this run", name=name)
