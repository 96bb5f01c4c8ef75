"""The location of a study's `substitch-data/` directory."""

import os
import stat
from contextlib import suppress
from pathlib import Path

from substitch.core.errors import InputError
from substitch.storage import cache
from substitch.storage.atomic import make_private_directory
from substitch.storage.digest import compute_cache_key
from substitch.storage.locks import Lock, create_lock

DATA_DIRECTORY = "substitch-data"
"""The only directory of a study that Substitch writes to."""
_SHARED_MODE = stat.S_ISGID | stat.S_IWGRP


class DataDirectory:
    """A study's data directory, `primary`, with an overlay in the user's cache.

    `writable` is the overlay if the study is read-only. Reads cover both directories, and the
    writable one takes precedence.
    """

    def __init__(self, study_directory: Path) -> None:
        self.primary = study_directory / DATA_DIRECTORY
        nearest = self.primary if self.primary.exists() else study_directory
        if not os.access(nearest, os.R_OK | os.X_OK):  # its withdrawals and labels would be missed
            remedy = f"Ask its owner to share it with your group: chmod -R g+rwXs {DATA_DIRECTORY}"
            raise InputError("You have no permission to read this directory.", remedy, nearest)
        # os.access is always true for root, so the permission bits are checked as well.
        self.is_read_only = not (os.access(nearest, os.W_OK) and nearest.stat().st_mode & 0o222)
        labs = (
            cache.get_area_directory("labs")
            if self.is_read_only
            else cache.get_cache_root() / "labs"
        )
        overlay = labs / compute_cache_key(str(study_directory.resolve())) / DATA_DIRECTORY
        self._roots = (self.primary, overlay) if self.is_read_only else (overlay, self.primary)
        self.writable = self._roots[-1]
        if not self.is_read_only and self.primary.exists():
            self.create()  # an earlier release gave it default permissions

    def create(self) -> None:
        """Create the writable directory, and make it private unless it was shared deliberately."""
        mode = self.writable.stat().st_mode if self.writable.exists() else 0
        if mode & _SHARED_MODE != _SHARED_MODE:
            make_private_directory(self.writable)
        elif mode & stat.S_IRWXO:
            with suppress(PermissionError):  # another member of the group owns it
                self.writable.chmod(mode & ~stat.S_IRWXO)

    def glob(self, pattern: str) -> list[Path]:
        """Return the matching paths, with those that take precedence last."""
        return [path for root in self._roots for path in sorted(root.glob(pattern))]

    def create_lock(self, name: str) -> Lock:
        """Return an inter-process lock for this study."""
        self.create()
        return create_lock(self.writable / f"{name}.lock")
