"""Settings of the whole process, which only the command line may make: a library shares it."""

import gc
import os
import sys

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3
_own_process = False


def claim_process() -> None:
    """Call before the first heavy import."""
    global _own_process
    _own_process = True
    # Imports make many objects that live to the end. Searching them for cycles, over and over,
    # took a third of a short command's time.
    gc.set_threshold(1_000_000)
    # numpy starts a spinning thread for each core, for matrix products that nothing here takes.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # pydantic would search every installed package for plugins.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")


def keep_freed_memory() -> None:
    """By default glibc hands each batch's arrays back to the kernel, which faults them in anew."""
    import ctypes

    mallopt = getattr(ctypes.CDLL(None), "mallopt", None) if sys.platform == "linux" else None
    if mallopt:
        mallopt(_TRIM_THRESHOLD, 32 << 20)
        mallopt(_MMAP_THRESHOLD, 8 << 20)


def leave_out_dataframes() -> None:
    """Arrow and ADBC import these just to see if they are there, which takes half a second."""
    if _own_process:
        sys.meta_path.insert(0, _NoDataFrames())


class _NoDataFrames:
    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name in ("pandas", "polars"):
            raise ModuleNotFoundError(f"{name} is left out of this run", name=name)
