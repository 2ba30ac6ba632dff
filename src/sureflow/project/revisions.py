"""A project's files as they were in a git revision."""

import contextlib
import filecmp
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from sureflow.errors import UsageError

_LARGEST_FILE = 1 << 20
"""A larger file is linked to, and not copied, unless it has changed."""


class Checkout(NamedTuple):
    """The files of the other version."""

    project: Path
    root: Path
    today: Path
    """The folder that `root` is another version of."""

    def stale_modules(self) -> list[str]:
        """Those that Python has loaded from today's files, although this version has others."""
        found = []
        for name, module in list(sys.modules.items()):
            file = Path(getattr(module, "__dict__", {}).get("__file__") or "")
            if name != "__main__" and file.is_relative_to(self.today) and file.is_file():
                own = self.root / file.relative_to(self.today)
                if own.is_file() and not filecmp.cmp(own, file, shallow=False):
                    found.append(name)
        return sorted(found)


@contextlib.contextmanager
def checked_out(revision: str, project: Path) -> Iterator[Checkout]:
    """A temporary copy of the revision. The repository is not touched."""
    folder = project.resolve().parent
    root = Path(os.fsdecode(_git(folder, revision, "rev-parse", "--show-toplevel").rstrip(b"\n")))
    with tempfile.TemporaryDirectory(prefix="sureflow-") as scratch:
        _copy_files(root, revision, copy := Path(scratch, "tree"), Path(scratch, "index"))
        found = copy / folder.relative_to(root.resolve()) / project.name
        if not found.is_file():
            raise UsageError(
                f"`{revision}` has no {project.name} in this folder",
                code="SF008",
                next_step="name a revision that has the project",
            )
        _link_missing(root, copy)
        yield Checkout(found, copy, root.resolve())


def _copy_files(root: Path, revision: str, copy: Path, index: Path) -> None:
    found = _git(
        root, revision, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{tree}}"
    )
    tree = found.decode().strip()
    changed = set(_git(root, revision, "diff-index", "--name-only", "-z", tree).split(b"\0"))
    files = []
    for entry in filter(None, _git(root, revision, "ls-tree", "-r", "-l", "-z", tree).split(b"\0")):
        about, _, name = entry.partition(b"\t")
        _, kind, id_, size = about.split()
        if kind == b"blob" and (int(size) <= _LARGEST_FILE or name in changed):
            files.append(name)
        elif name in changed and (root / (submodule := os.fsdecode(name)) / ".git").exists():
            _copy_files(root / submodule, id_.decode(), copy / submodule, index)
    _git(root, revision, "read-tree", tree, index=index)
    options = ("checkout-index", f"--prefix={copy}/", "-z", "--stdin")
    _git(root, revision, *options, index=index, given=b"\0".join(files))


def _link_missing(today: Path, copy: Path) -> None:
    """Let the copy see the files that git does not hold, such as ignored data."""
    for entry in today.iterdir():
        own = copy / entry.name
        if entry.is_dir() and own.is_dir() and not own.is_symlink():
            _link_missing(entry, own)
        elif not os.path.lexists(own) and entry.name not in (".git", ".sureflow", "__pycache__"):
            own.symlink_to(entry)


def _git(
    folder: Path, revision: str, *words: str, index: Path | None = None, given: bytes = b""
) -> bytes:
    variables = os.environ | ({"GIT_INDEX_FILE": str(index)} if index else {})
    try:
        command = ["git", "-C", str(folder), *words]
        return subprocess.run(
            command, input=given, env=variables, capture_output=True, check=True
        ).stdout
    except (OSError, subprocess.CalledProcessError) as error:
        said = getattr(error, "stderr", b"").decode(errors="replace").strip()
        raise UsageError(
            f"`{revision}` is no folder, and no revision of a git repository here",
            code="SF008",
            cause=said or str(error),
            next_step="name a branch such as `main`, a commit, or a folder with the other version",
        ) from None
