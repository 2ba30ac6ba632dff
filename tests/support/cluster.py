"""The command line on a real Spark cluster of two executors, in a session of processes of its own."""

import json
import os
import shlex
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from unittest import mock

ROOT = Path(__file__).parents[2]
MASTER = "local-cluster[2,1,1024]"
_QUICK_JVM = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:ReservedCodeCacheSize=256m"
QUICK = {
    "spark.driver.extraJavaOptions": _QUICK_JVM,
    "spark.executor.extraJavaOptions": _QUICK_JVM,
}
_READERS = (
    "pyarrow.parquet.ParquetFile.iter_batches",
    "pyarrow.parquet.ParquetFile.read",
    "pyarrow.ipc.open_file",
    "pyarrow.dataset.Scanner",
    "sureflow.io.files.input_files.Part.open",
    "sureflow.checksum.row_hash._hashes",
    "sureflow.engines.duckdb.DuckDBEngine.execute",
)


@contextmanager
def blind():
    """This process can then read, compute and hash no row. Executors are other processes."""
    with ExitStack() as stack:
        for name in _READERS:
            refusal = AssertionError(f"the driver called {name}")
            stack.enter_context(mock.patch(name, side_effect=refusal))
        yield


class Run:
    """`sureflow run` with a blind driver. Spark itself fails a job that sends the driver over 1 MB."""

    def __init__(self, folder, settings=QUICK):
        self.folder = folder
        settings = {**settings, "spark.driver.maxResultSize": "1m"}
        submit = [word for key, value in settings.items() for word in ("--conf", f"{key}={value}")]
        env = {**os.environ, "PYTHONPATH": str(ROOT)}
        env["PYSPARK_SUBMIT_ARGS"] = shlex.join([*submit, "pyspark-shell"])
        command = [
            sys.executable,
            "-m",
            "tests.support.cluster",
            "run",
            "--engine",
            MASTER,
            "--json",
        ]
        with (folder / "out").open("w") as out, (folder / "err").open("w") as err:
            self.process = subprocess.Popen(
                command, cwd=folder, env=env, stdout=out, stderr=err, start_new_session=True
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        # Spark ends by itself once its driver is gone.
        deadline = time.monotonic() + 15
        while self.processes() and time.monotonic() < deadline:
            time.sleep(0.2)
        for pid in self.processes():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    def processes(self):
        """The parent of each live process that this run has started."""
        found = {}
        for folder in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                state, parent, _, session = (
                    (folder / "stat").read_text().rpartition(")")[2].split()[:4]
                )
                if int(session) == self.process.pid and state != "Z":
                    found[int(folder.name)] = int(parent)
        return found

    def running(self, word):
        return [pid for pid in self.processes() if word in _command(pid)]

    def executors(self):
        return self.running("CoarseGrainedExecutorBackend")

    def kill_an_executor_that_writes(self):
        """Gives how many executors there were, once one is killed with its file half written."""
        while self.process.poll() is None:
            if any(self.folder.glob(".sureflow/runs/*/writes/*/*/*.arrow")):
                parents, executors = self.processes(), self.executors()
                for pid in filter(_has_an_attempt_open, parents):
                    while pid in parents and pid not in executors:
                        pid = parents[pid]
                    if pid in executors:
                        os.kill(pid, signal.SIGKILL)
                        return len(executors)
                time.sleep(0.005)
            else:
                time.sleep(0.05)
        return 0

    def report(self):
        assert self.process.wait(1200) == 0, (self.folder / "err").read_text()[-4000:]
        return json.loads((self.folder / "out").read_text())


def _command(pid):
    with suppress(OSError):
        return Path(f"/proc/{pid}/cmdline").read_text()
    return ""


def _has_an_attempt_open(pid):
    with suppress(OSError):
        if "pyspark.daemon" in _command(pid):
            return any(
                "/attempts/" in str(fd.readlink()) for fd in Path(f"/proc/{pid}/fd").iterdir()
            )
    return False


if __name__ == "__main__":
    from sureflow.cli.app import app

    with blind():
        app()
