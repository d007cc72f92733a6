"""The releases that have a fault, and advice that knows them."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass

from zerowatch._known.advice import Advice, Change

Versions = Mapping[str, str]  # library -> its installed version, as far as that is known

TRAINING_STACK = ("deepspeed", "accelerate", "transformers", "trl", "peft")


def _numbers(version: str) -> list[int] | None:
    """Without trailing zeros, so that 1.8 and 1.8.0 are one version. A suffix such as `rc1` or `+cpu` is ignored."""
    found = re.match(r"v?(\d+(?:\.\d+)*)", version)
    if found is None:
        return None
    numbers = [int(part) for part in found[1].split(".")]
    while numbers and numbers[-1] == 0:
        numbers.pop()
    return numbers


@dataclass(frozen=True)
class Release:
    library: str
    version: str

    @property
    def change(self) -> Change:
        return Change("release", self.library, f">={self.version}")

    def is_newer_than(self, versions: Versions) -> bool:
        """False if the installed version is not known."""
        installed = _numbers(versions.get(self.library, ""))
        return installed is not None and installed < (_numbers(self.version) or [])

    def is_reached_by(self, versions: Versions) -> bool:
        """False if the installed version is not known."""
        return self.library in versions and not self.is_newer_than(versions)

    def upgrade(self, versions: Versions) -> str | None:
        """None unless an older release is known to be installed."""
        if not self.is_newer_than(versions):
            return None
        text = f"upgrade {self.library} {versions[self.library]} to {self.version} or later"
        return Advice(text, self.change)


@dataclass(frozen=True)
class Releases:
    """Those that have a fault. By default, all do."""

    since: tuple[Release, ...] = ()  # it takes all of these
    fixed_in: tuple[Release, ...] = ()  # any one of these ends it

    def include(self, versions: Versions) -> bool:
        """The installed versions are known, and have the fault."""
        has_begun = all(release.is_reached_by(versions) for release in self.since)
        return has_begun and all(release.is_newer_than(versions) for release in self.fixed_in)

    def exclude(self, versions: Versions) -> bool:
        """Some installed version is known not to have the fault."""
        is_too_old = any(release.is_newer_than(versions) for release in self.since)
        return is_too_old or any(release.is_reached_by(versions) for release in self.fixed_in)

    def upgrades(self, versions: Versions) -> list[str]:
        """For the libraries that are known to be too old."""
        return [advice for release in self.fixed_in if (advice := release.upgrade(versions))]


@dataclass(frozen=True)
class VersionedFix:
    """Advice whose sentence mentions a release, and what is left of it for somebody who has that release."""

    text: str
    release: Release
    once_reached: str

    def text_for(self, versions: Versions) -> str:
        return self.once_reached if self.release.is_reached_by(versions) else self.text
