"""The archives of `tests/stored`, which hold what a release has written."""

import tarfile

import pytest


def unpacked(archives):
    """A fixture that gives a folder with each of the archives in turn."""

    @pytest.fixture(params=archives, ids=lambda path: path.name)
    def release(request, tmp_path):
        with tarfile.open(request.param) as tar:
            tar.extractall(tmp_path, filter="data")
        return tmp_path

    return release
