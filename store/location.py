"""Where the database is, and what its file system allows."""

import os
from pathlib import Path

# WAL needs memory that all readers share, which these file systems do not promise. Every fuse.* type counts as fuse.
_WITHOUT_SHARED_MEMORY = {
    "9p",
    "afpfs",
    "afs",
    "beegfs",
    "ceph",
    "cifs",
    "dvs",
    "fuse",
    "fuseblk",
    "gpfs",
    "lustre",
    "nfs",
    "nfs4",
    "panfs",
    "smb3",
    "smbfs",
    "virtiofs",
    "wekafs",
}


def user_path(given: str | os.PathLike[str]) -> Path:
    """A path with ``~`` expanded. One that names no user stays as it is, where pathlib would raise."""
    return Path(os.path.expanduser(given))  # noqa: PTH111


def database_path(given: str | os.PathLike[str] | None = None) -> Path:
    """``--db``, else ``THINKFIRST_DB``, else ``./thinkfirst.db``."""
    return user_path(given or os.environ.get("THINKFIRST_DB") or "thinkfirst.db")


def network_file_system(path: Path) -> str | None:
    """The type of the network file system that holds a path, if one does."""
    import psutil

    resolved = path.resolve()
    mounts = [mount for mount in psutil.disk_partitions(all=True) if resolved.is_relative_to(mount.mountpoint)]
    nearest = max(reversed(mounts), key=lambda mount: len(mount.mountpoint), default=None)
    if nearest and nearest.fstype.partition(".")[0] in _WITHOUT_SHARED_MEMORY:
        return str(nearest.fstype)
    return None


def writable(path: Path) -> bool:
    """SQLite needs the folder too, for its journal."""
    return os.access(path.parent, os.W_OK) and (not path.exists() or os.access(path, os.W_OK))


def cache_folder() -> Path:
    """Where downloads and large tests are kept: `THINKFIRST_CACHE`, else the user's cache folder."""
    if chosen := os.environ.get("THINKFIRST_CACHE"):
        return user_path(chosen)
    from platformdirs import user_cache_path

    return user_cache_path("thinkfirst")
