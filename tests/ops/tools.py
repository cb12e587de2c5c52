"""promtool and docker-compose: from the PATH, or else fetched once into the user's cache."""

import asyncio
import functools
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from haltline.local.cache import cache_folder, filling
from tests.respond.drivers.tools import _fetch


def _promtool(scratch):
    """conda-forge's prometheus has no promtool. Debian's is only unpacked: installing it would start a server."""
    subprocess.run(["apt-get", "download", "prometheus"], cwd=scratch, check=True, capture_output=True)
    [package] = scratch.glob("*.deb")
    subprocess.run(["dpkg-deb", "--extract", package, scratch], check=True)
    return scratch / "usr" / "bin" / "promtool"


def _compose(scratch):
    asyncio.run(_fetch({"docker-compose 5.*"}, scratch))
    return scratch / "prefix" / "bin" / "docker-compose"


@functools.cache
def program(name):
    if found := shutil.which(name):
        return found
    fetch, folder = {"promtool": _promtool, "docker-compose": _compose}[name], cache_folder("test-tools")
    with filling(folder), tempfile.TemporaryDirectory(dir=folder) as scratch:
        try:
            if not (folder / name).exists():
                fetch(Path(scratch)).resolve().replace(folder / name)
        except Exception as error:  # rattler's errors have no common base
            pytest.skip(f"needs {name}, which is not on the PATH and cannot be fetched here: {error}")
    return str(folder / name)
