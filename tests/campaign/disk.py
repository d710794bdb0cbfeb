"""A small disk in memory, which can really be full."""

import ctypes
import errno
import os
import shutil
from pathlib import Path

ROOMY = 1 << 30
MS_REMOUNT, MNT_DETACH = 32, 2
libc = ctypes.CDLL(None, use_errno=True)


def mount(path: Path, flags: int = 0, size: int = ROOMY) -> None:
    if libc.mount(b"tmpfs", bytes(path), b"tmpfs", ctypes.c_ulong(flags), f"size={size}".encode()):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), str(path))


class Disk:
    """Unless it is `mounted`, it is a plain folder that cannot be filled."""

    def __init__(self, path: Path, mounted: bool) -> None:
        self.path, self.mounted = path, mounted
        path.mkdir()
        if mounted:
            mount(path)

    def fill(self, spare: int) -> None:
        """Shrinks it to what is in use, and `spare` bytes."""
        while True:
            try:
                return mount(self.path, MS_REMOUNT, shutil.disk_usage(self.path).used + spare)
            except OSError as error:
                # Somebody has written more meanwhile.
                if error.errno != errno.EINVAL:
                    raise

    def free(self) -> None:
        mount(self.path, MS_REMOUNT)

    def remove(self) -> None:
        if self.mounted:
            libc.umount2(bytes(self.path), MNT_DETACH)
        shutil.rmtree(self.path)
