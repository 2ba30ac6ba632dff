"""The `sureflow` command."""

import gc

from sureflow.cli.tuning import claim_process


def main() -> None:
    claim_process()
    from sureflow.cli.app import app

    try:
        app(prog_name="sureflow")
    finally:
        gc.freeze()  # or the exit would search every object for cycles
