"""Outside programs that some tests need."""

import os
import shutil

import pytest


def program(*names):
    """The path of the first one that is installed.

    Without any, the test is skipped. `.ci/run` installs them all and sets REQUIRE_PROGRAMS, since
    a skip there would hide the test for good.
    """
    if found := next(filter(None, map(shutil.which, names)), None):
        return found
    stop = pytest.fail if os.environ.get("REQUIRE_PROGRAMS") else pytest.skip
    return stop(f"This test needs {names[0]} on PATH.")
