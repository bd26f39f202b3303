import os
import shutil

import pytest

from tests.server.browsing import chromium


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not installed")
    with chromium() as running:
        yield running
