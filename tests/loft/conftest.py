import shutil

import pytest

import tickloft
from tickloft.cli import main


@pytest.fixture(scope="package")
def demo_folder(tmp_path_factory):
    store = tmp_path_factory.mktemp("verbs") / "tickloft-demo"
    with pytest.raises(SystemExit, match="0"):
        main(["--store", str(store), "demo"])
    return store


@pytest.fixture
def demo(demo_folder, tmp_path, monkeypatch):
    """A copy of the demo's store, in the working folder."""
    monkeypatch.chdir(tmp_path)
    return tickloft.open(shutil.copytree(demo_folder, tmp_path / demo_folder.name))
