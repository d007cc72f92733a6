"""Other releases of a library, from the user's own package index, in a cache of ours. The environment is only read."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from zerowatch._experiment.running import end, remove

_KEPT = 40
_LISTING_SECONDS = 40


class Unavailable(Exception):
    pass


def _cache() -> Path:
    caches = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser().absolute()
    folder = caches / "zerowatch" / "releases" / sys.implementation.cache_tag
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _pip(words: list[str], work: str, deadline: float) -> str | None:
    """None if it failed. Its words are not shown, since they name the user's index."""
    command = [sys.executable, "-m", "pip", *words, "--no-input", "--no-cache-dir", "--retries=1"]
    variables = {**os.environ, "ZEROWATCH": "0", "DS_BUILD_OPS": "0", "TMPDIR": work, "PIP_QUIET": "0"}
    with tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen(
            command,
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(max(0, deadline - time.time()))
        finally:
            end(process)
        output.seek(0)
        return None if process.returncode else output.read()


def _requirements(distribution: metadata.Distribution) -> Iterator[Requirement]:
    for line in distribution.requires or ():
        with contextlib.suppress(InvalidRequirement):
            requirement = Requirement(line)
            if requirement.marker is None or requirement.marker.evaluate({"extra": ""}):
                yield requirement


def installed(name: str) -> Version | None:
    try:
        return Version(metadata.version(name))
    except (metadata.PackageNotFoundError, ValueError):
        return None


@functools.cache
def _distributions() -> dict[str, list[str]]:
    return dict(metadata.packages_distributions())


def distribution_of(package: str) -> str | None:
    """None for one that came from a folder or a URL: the index may have a stranger's under that name."""
    names = set(_distributions().get(package, ()))
    if len(names) != 1:
        return None
    (name,) = names
    return None if metadata.distribution(name).read_text("direct_url.json") else name


def releases(name: str, deadline: float) -> list[Version]:
    """Oldest first, and only those that the other installed packages accept."""
    if installed("pip") is None:
        raise Unavailable("this environment has no pip")
    with tempfile.TemporaryDirectory() as work:
        listing = _pip(["index", "versions", name], work, min(deadline, time.time() + _LISTING_SECONDS))
    found = re.search(r"Available versions: (.+)", listing or "")
    if found is None:
        raise Unavailable("pip reaches no index that has it")
    own = installed(name)
    assert own is not None
    limits = [
        requirement.specifier
        for distribution in metadata.distributions()
        for requirement in _requirements(distribution)
        if canonicalize_name(requirement.name) == canonicalize_name(name) and own in requirement.specifier
    ]
    versions = (Version(text) for text in found[1].split(", ") if re.fullmatch(r"\d+(\.\d+)*(\.post\d+)?", text))
    return sorted(version for version in versions if all(version in limit for limit in limits))


def _install(requirement: str, deadline: float) -> Path:
    home = _cache() / re.sub(r"[^\w.=<>!+-]", "_", requirement)
    folder = home / "site-packages"  # by this name, the recorder knows a library's frames from the user's
    if not folder.is_dir():
        with tempfile.TemporaryDirectory(prefix=".", dir=_cache()) as work:
            target = os.path.join(work, "release", folder.name)
            words = ["install", "--no-deps", "--no-compile", "--no-user", "--target", target, requirement]
            if _pip(words, work, deadline) is None:
                raise Unavailable("could not be installed")
            with contextlib.suppress(OSError):  # another search was quicker
                os.rename(os.path.dirname(target), home)
    os.utime(home)
    for older in sorted(_cache().glob("[!.]*"), key=lambda path: path.stat().st_mtime)[:-_KEPT]:
        remove(older)
    return folder


def fetch(requirement: str, deadline: float, seen: frozenset[str] = frozenset()) -> list[Path]:
    """Folders for PYTHONPATH: that release, and what pip would add for it. It must need no other change."""
    try:
        folders = [_install(requirement, deadline)]
    except OSError as error:
        raise Unavailable(f"could not be put into zerowatch's cache ({error})") from error
    needs = [need for found in metadata.distributions(path=[str(folders[0])]) for need in _requirements(found)]
    for need in needs:
        version = installed(need.name)
        if need.url or (version and not need.specifier.contains(version, prereleases=True)):
            raise Unavailable(f"needs {need.name}{need.specifier}")
    for need in needs:
        if installed(need.name) is None and need.name not in seen:
            folders += fetch(f"{need.name}{need.specifier}", deadline, seen | {need.name})
    return folders
