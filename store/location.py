"""Where the database is, and what its file system allows."""

import os
from pathlib import Path

_NETWORK_FILE_SYSTEMS = frozenset(
    {
        "nfs",
        "nfs4",
        "cifs",
        "smb3",
        "smbfs",
        "afpfs",
        "afs",
        "9p",
        "lustre",
        "gpfs",
        "beegfs",
        "ceph",
        "wekafs",
        "panfs",
    }
    | {"fuse.sshfs", "fuse.glusterfs", "fuse.gcsfuse", "fuse.s3fs", "fuse.rclone", "fuse.juicefs"}
)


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
    return nearest.fstype if nearest and nearest.fstype in _NETWORK_FILE_SYSTEMS else None


def writable(path: Path) -> bool:
    """SQLite needs the folder too, for its journal."""
    return os.access(path.parent, os.W_OK) and (not path.exists() or os.access(path, os.W_OK))
