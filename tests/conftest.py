"""Fixtures for both the end-to-end and the interop tests."""

import pytest

from support.daemon import Daemon


@pytest.fixture(scope="session")
def daemon():
    """Shared, so every test also shows that it kept serving through the ones before."""
    with Daemon() as running:
        yield running


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("QUANTD_SOCKET", raising=False)
