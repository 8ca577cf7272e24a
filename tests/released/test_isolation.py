"""What the other tests call the release is the release, and what they call new is the checkout."""

import sys
from pathlib import Path

import pytest

from tests.released.installs import NEW
from tests.support.stage import ROOT

pytestmark = pytest.mark.released

PACKAGES = ["aggregator", "headroom", "heartbeat", "sidecar"]
WHERE = """
import importlib.util, json, os, sys
folder, names = json.load(sys.stdin)
os.chdir(folder)
print(json.dumps([importlib.util.find_spec(name).submodule_search_locations[0] for name in names]))
"""


def files(folder):
    found = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc")
    return {path.relative_to(folder): path.read_bytes() for path in found}


def test_the_release_runs_its_own_commit_even_in_the_checkout_and_with_that_on_its_path(release):
    folders = release.evaluate(WHERE, [str(ROOT), PACKAGES], PYTHONPATH=str(ROOT))

    for folder in map(Path, folders):
        assert folder.is_relative_to(release.prefix / "lib")
        assert files(folder) == files(release.source / folder.name)


def test_the_new_code_is_the_checkout():
    assert NEW.evaluate(WHERE, [sys.prefix, PACKAGES]) == [str(ROOT / name) for name in PACKAGES]
