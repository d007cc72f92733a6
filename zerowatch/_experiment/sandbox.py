"""Runs a command where it can change nothing but a scratch folder, and reach nothing but itself. Linux only.

It gets namespaces of its own for users, mounts, the network, processes and IPC. Each folder is covered by an overlay
whose changes go to the scratch folder, so the job writes, deletes and reads back as usual. What cannot be covered is
read-only. As a script: sandbox.py LAYERS SCRATCH [FOLDER ...] -- COMMAND
"""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import os
import re
import signal
import socket
import struct
import sys
from collections.abc import Iterator
from pathlib import Path

REFUSED = 88  # the exit code if the machine does not allow it
COVERS = "-covers"  # beside each layer, a link with this ending points to its folder
_NAMESPACES = 0x10000000 | 0x20000 | 0x40000000 | 0x20000000 | 0x8000000  # user, mount, net, pid, ipc
_READ_ONLY = 1
_BIND = 0x1000
_RECURSIVE = 0x4000
_PRIVATE = 0x40000
_NO_EXEC_SUID_DEV = 14
_MOUNT_SETATTR = 442  # the same on every architecture
_SET_PDEATHSIG, _CAPBSET_DROP, _SET_NO_NEW_PRIVS = 1, 24, 38
_SET_INTERFACE_FLAGS, _UP = 0x8914, 0x41
_DEVICES = re.compile(r"null|zero|full|u?random")
_GPU_DEVICES = re.compile(r"nvidia.*|kfd|dri")
_REPLACED = ("/proc", "/sys", "/dev", "/run")
_MOST_CHILDREN = 200
_libc = ctypes.CDLL(None, use_errno=True)


def _check(result: int, what: str) -> None:
    if result != 0:
        raise OSError(ctypes.get_errno(), f"{what}: {os.strerror(ctypes.get_errno())}")


def _mount(source: str, target: str, kind: str = "", flags: int = 0, options: str = "") -> None:
    words = [os.fsencode(word) or None for word in (source, target, kind, options)]
    _check(_libc.mount(*words[:3], ctypes.c_ulong(flags), words[3]), f"mount on {target}")


def _handle(path: str | Path) -> str:
    """A name for what is at that path now, whatever is mounted over it later. It needs no quoting."""
    return f"/proc/self/fd/{os.open(path, os.O_PATH)}"


def _mount_points() -> list[str]:
    lines = Path("/proc/self/mountinfo").read_bytes().splitlines()
    return [
        os.fsdecode(re.sub(rb"\\(\d{3})", lambda found: bytes([int(found[1], 8)]), line.split()[4])) for line in lines
    ]


def _coverable(folder: str, mounts: list[str]) -> Iterator[str]:
    """An overlay cannot take a folder with a mount below it, so that one's other folders are taken one by one."""
    if folder in _REPLACED:
        return
    if not any(mount.startswith(f"{folder.rstrip('/')}/") and mount != folder for mount in mounts):
        yield folder
        return
    with contextlib.suppress(OSError):
        children = sorted(entry.path for entry in os.scandir(folder) if entry.is_dir(follow_symlinks=False))
        for child in children[:_MOST_CHILDREN]:
            yield from _coverable(child, mounts)


def _own_root(path: str) -> str:
    """A write below another user's folder would have to copy that up, which a user namespace may not."""
    folder = Path(os.path.realpath(path))
    while not folder.is_dir():
        folder = folder.parent
    while folder.parent != folder and folder.parent.stat().st_uid == os.getuid():
        folder = folder.parent
    return str(folder)


def _replace_devices(devices: dict[str, str], is_folder: dict[str, bool]) -> None:
    _mount("tmpfs", "/dev", "tmpfs", options="mode=755")
    for name, handle in devices.items():
        path = Path("/dev", name)
        path.mkdir() if is_folder[name] else path.touch()
        _mount(handle, str(path), flags=_BIND | _RECURSIVE)
    for name, target in (("fd", ""), ("stdin", "/0"), ("stdout", "/1"), ("stderr", "/2")):
        os.symlink(f"/proc/self/fd{target}", f"/dev/{name}")
    os.mkdir("/dev/shm")
    _mount("tmpfs", "/dev/shm", "tmpfs")


def _set_read_only(path: str, is_read_only: bool, flags: int) -> None:
    attributes = struct.pack("4Q", int(is_read_only), int(not is_read_only), 0, 0)
    words = (_MOUNT_SETATTR, -100, os.fsencode(path), flags, attributes, len(attributes))
    _check(_libc.syscall(*(ctypes.c_long(word) if isinstance(word, int) else word for word in words)), "mount_setattr")


def _cover(layers: Path, scratch: str, folders: list[str]) -> None:
    _mount("", "/", flags=_RECURSIVE | _PRIVATE)
    _mount(str(layers), str(layers), flags=_BIND)
    _mount(scratch, scratch, flags=_BIND)
    own = {str(layers), scratch}
    mounts = [mount for mount in _mount_points() if mount not in own]
    roots = ["/", *sorted(set(map(_own_root, folders)) - {"/"})]
    lower = {folder: _handle(folder) for root in roots for folder in _coverable(root, mounts)}
    has_gpus = os.environ.get("DS_ACCELERATOR") != "cpu"
    names = [
        name for name in os.listdir("/dev") if _DEVICES.fullmatch(name) or (has_gpus and _GPU_DEVICES.fullmatch(name))
    ]
    devices = {name: _handle(f"/dev/{name}") for name in names}
    is_folder = {name: os.path.isdir(f"/dev/{name}") for name in names}
    upper = _handle(layers)
    shared = _handle(scratch)
    _set_read_only("/", True, flags=0x8000)  # with all below it
    for folder in own:
        _set_read_only(folder, False, flags=0)
    for number, (folder, handle) in enumerate(sorted(lower.items())):
        with contextlib.suppress(OSError):  # it stays read-only
            os.mkdir(f"{upper}/{number}", os.stat(handle).st_mode & 0o7777 | 0o700)
            os.mkdir(f"{upper}/{number}-work")
            options = f"lowerdir={handle},upperdir={upper}/{number},workdir={upper}/{number}-work,userxattr"
            os.symlink(folder, f"{upper}/{number}{COVERS}")
            _mount("overlay", folder, "overlay", options=options)
    _replace_devices(devices, is_folder)
    if os.path.isdir("/run"):
        _mount("tmpfs", "/run", "tmpfs")  # it holds the sockets of the machine's services
    os.makedirs(scratch, exist_ok=True)
    _mount(shared, scratch, flags=_BIND)
    _mount("proc", "/proc", "proc", _READ_ONLY | _NO_EXEC_SUID_DEV)


def _enter_namespaces() -> None:
    user = os.getuid()
    group = os.getgid()
    _check(_libc.unshare(_NAMESPACES), "unshare")
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
    Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    with socket.socket() as handle:
        fcntl.ioctl(handle, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))


def _run_as_init(layers: Path, scratch: str, folders: list[str], command: list[str]) -> int:
    """When this process ends, the kernel ends every other in the namespace."""
    _libc.prctl(_SET_PDEATHSIG, signal.SIGKILL)
    directory = os.getcwd()
    _cover(layers, scratch, folders)
    os.chdir(directory)
    for capability in range(
        int(Path("/proc/sys/kernel/cap_last_cap").read_text()) + 1
    ):  # or root could undo the mounts
        _check(_libc.prctl(_CAPBSET_DROP, capability, 0, 0, 0), "prctl")
    _check(_libc.prctl(_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "prctl")
    os.closerange(3, 1 << 16)
    child = os.posix_spawnp(command[0], command, os.environ)
    while True:
        pid, status = os.wait()
        if pid == child:
            code = os.waitstatus_to_exitcode(status)
            return code if code >= 0 else 128 - code


def main() -> int:
    split = sys.argv.index("--")
    layers, scratch, *folders = sys.argv[1:split]
    _libc.prctl(_SET_PDEATHSIG, signal.SIGKILL)
    try:
        _enter_namespaces()
        if pid := os.fork():
            return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        return _run_as_init(Path(layers), scratch, folders, sys.argv[split + 1 :])
    except OSError as error:
        print(error.strerror, file=sys.stderr)
        return REFUSED


if __name__ == "__main__":
    sys.exit(main())
