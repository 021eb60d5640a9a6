import os
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from tests.support.processes import wait_for
from tests.support.stack import started

ROOT = Path(__file__).parents[2]


def run(*command):
    subprocess.run([str(part) for part in command], check=True)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    out = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", out, ROOT)
    return next(out.glob("*.whl"))


def test_the_wheel_holds_all_that_up_needs(wheel, tmp_path):
    """Its files come before the checkout's on the path; the libraries are shared."""
    site = tmp_path / "site"
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--target", site, wheel)
    assert len(list(site.glob("tailwatch*/__init__.py"))) == 7
    assert (site / "tailwatch_store/migrations/env.py").exists()
    with started(tmp_path, env=os.environ | {"PYTHONPATH": str(site)}) as stack:
        stack.send_requests(-5, 0, 10)
        wait_for(stack.client.services)
        assert httpx.get(f"{stack.url}/assets/logo.svg").is_success


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs_from_a_fresh_environment(wheel, tmp_path, source):
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    programs = tmp_path / "venv/bin"
    package = wheel if source == "wheel" else f"git+{ROOT.as_uri()}"
    run(programs / "pip", "install", "-q", "--no-compile", "-c", ROOT / "constraints.txt", package)
    with started(tmp_path, command=(programs / "tailwatch", "demo")) as stack:
        (incident,) = wait_for(stack.client.incidents, timeout_s=150, every_s=1)
        assert incident.service == "digits"
