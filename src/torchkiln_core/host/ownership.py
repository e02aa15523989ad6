"""Who else could change a folder that holds code. Start-up loads this, so it imports little."""

import os
import stat

# In a user namespace, as under Apptainer, the files of the host's root have this owner.
_UNMAPPED = 65534


def _is_opened_by_kubernetes(info: os.stat_result) -> bool:
    """At each start, a pod's `fsGroup` makes every folder of a volume set-gid, and that group's."""
    is_in_pod = "KUBERNETES_SERVICE_HOST" in os.environ
    return is_in_pod and bool(info.st_mode & stat.S_ISGID) and info.st_gid in os.getgroups()


def _is_the_pods_alone(folder: str) -> bool:
    """Kubernetes gives an emptyDir the mode 0777, but no other pod can reach it."""
    from .folders import mount_of

    return "/kubernetes.io~empty-dir/" in mount_of(folder).root


def _is_a_group_of_one(info: os.stat_result) -> bool:
    """Many systems give each user a group of their own, and let that group write by default."""
    import grp
    import pwd

    try:
        return grp.getgrgid(info.st_gid).gr_name == pwd.getpwuid(info.st_uid).pw_name
    except KeyError:  # a container does not know the host's names
        return info.st_gid == info.st_uid


def is_private(path: str) -> bool:
    """A real folder that only this uid can write; in a pod, its `fsGroup` may too."""
    info = os.lstat(path)
    others = 0o002 if _is_opened_by_kubernetes(info) else 0o022
    return stat.S_ISDIR(info.st_mode) and info.st_uid == os.geteuid() and not info.st_mode & others


def open_to_anyone(folder: str) -> "str | None":
    """This folder, or the first above it, in which any user can replace what another has put.

    In a sticky folder, such as /tmp, only an entry's owner can.
    """
    while True:
        mode = os.stat(folder).st_mode
        if mode & stat.S_IWOTH and not mode & stat.S_ISVTX and not _is_the_pods_alone(folder):
            return folder
        if folder == "/":
            return None
        folder = os.path.dirname(folder)


def how_others_could_swap(root: str) -> "str | None":
    """How another user could put a folder of theirs in the place of ours in `root`, if one can."""
    folder = os.path.realpath(root)
    try:
        while not os.path.exists(folder):
            folder = os.path.dirname(folder)
        info, opened = os.stat(folder), open_to_anyone(folder)
    except OSError:  # what can't be looked at can't be written either
        return None
    if opened:
        return f"lets any user replace your folder (`chmod +t {opened}` mends that)"
    if folder != os.path.realpath(root):
        return None  # this user will make it
    # A container that runs as root is usually given a folder of the person who started it.
    if os.geteuid() != 0 and info.st_uid not in (os.geteuid(), 0, _UNMAPPED):
        return f"belongs to uid {info.st_uid}, who could replace your folder"
    is_open_to_group = info.st_mode & stat.S_IWGRP and not info.st_mode & stat.S_ISVTX
    if is_open_to_group and not (
        _is_opened_by_kubernetes(info) or _is_a_group_of_one(info) or _is_the_pods_alone(folder)
    ):
        return f"lets its group replace your folder (`chmod +t {folder}` mends that)"
    return None
