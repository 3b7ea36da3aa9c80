import pytest

from tests.mesh import Mesh


@pytest.fixture
def mesh(tmp_path, monkeypatch):
    for name in ("GITHUB_ACTIONS", "GITHUB_WORKSPACE"):
        monkeypatch.delenv(name, raising=False)
    return Mesh(tmp_path / "mesh")
