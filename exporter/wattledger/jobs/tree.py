"""Follows a cgroup hierarchy as jobs come and go, and charges each its CPU time.

A cgroup's counter vanishes with it, but its parent keeps the time. So what a parent has beyond its live
children grows, when one of them is removed, by exactly that child's final count.
"""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from wattledger.jobs.cgroups import Hierarchy
from wattledger.jobs.inotify import OVERFLOW, Inotify
from wattledger.jobs.job import TrackedJob

MAX_NESTED_CGROUPS = 1024
"""How many cgroups are followed inside one job, where users can make them. The rest count as that job."""
YOUNG_SECONDS = 5
_MIN_RATE_SECONDS = 0.1
_CPUS = os.cpu_count() or 1

Match = Callable[[str, int, TrackedJob | None], TrackedJob | None]
"""Finds the job of a new cgroup, from its path, its inode and the enclosing job."""


@dataclass(slots=True, eq=False)
class Cgroup:
    """A directory. One that may lead to jobs is a branch: it is watched, and has `children`."""

    path: str
    inode: int
    job: TrackedJob | None
    outer: TrackedJob | None
    counter_fd: int | None
    read_at: float
    children: "dict[str, Cgroup] | None" = None
    watch: int | None = None
    total_us: int = 0
    beyond_children_us: int = 0
    rate: float = 1e6
    """Recent CPU microseconds a second. One CPU is assumed until it has been measured."""
    rate_from: tuple[float, int] = (0.0, 0)

    def charge(self, cpu_us: int) -> None:
        if self.job:
            self.job.charge(cpu_us, self.outer)

    def subtree(self) -> "Iterator[Cgroup]":
        yield self
        for child in (self.children or {}).values():
            yield from child.subtree()

    def known_us(self) -> int:
        """Return the CPU time in this cgroup that earlier readings have accounted for."""
        if self.job or self.children is None:
            return self.total_us
        return self.beyond_children_us + sum(child.known_us() for child in self.children.values())


class CgroupTree:
    def __init__(self, hierarchy: Hierarchy, match: Match, checkpoints: dict[str, int], now: float) -> None:
        self.hierarchy = hierarchy
        self.inotify = Inotify()
        self.young: dict[Cgroup, float] = {}
        self.unwatched: set[Cgroup] = set()
        self._match = match
        self._checkpoints = checkpoints
        self._watched: dict[int, Cgroup] = {}
        self._jobs_by_name: dict[str, list[Cgroup]] = {}
        self._root = Cgroup("", 0, None, None, hierarchy.open_counter(""), now)
        self._watch(self._root, now)
        self._checkpoints = {}
        self.young.clear()

    def follow(self, now: float) -> None:
        """Handle the cgroups that came and went, and read the young jobs, which may end before a tick."""
        watches = self.inotify.changed()
        if OVERFLOW in watches:
            watches = set(self._watched)
        changed = [self._watched[watch] for watch in watches if watch in self._watched]
        for group in sorted([*changed, *self.unwatched], key=lambda group: -len(group.path)):
            self._rescan(group, now)
        for group, found_at in list(self.young.items()):
            self._read(group, now)
            if now - found_at > YOUNG_SECONDS:
                del self.young[group]

    def read_all(self, now: float) -> None:
        self.follow(now)
        for branch in [*self._watched.values(), *self.unwatched]:
            if branch.children and self._read_branch(branch, [], now, rebase=False) is None:
                self._rescan(branch, now)

    def checkpoints(self) -> dict[str, int]:
        prefix = self.hierarchy.controller
        return {f"{prefix}{g.inode}": g.total_us for groups in self._jobs_by_name.values() for g in groups}

    def job_of(self, pid: int) -> TrackedJob | None:
        """Find a process's job by the end of its cgroup path, which starts `/../..` in a cgroup namespace."""
        found, path = None, ""
        for name in self.hierarchy.path_of(pid).split("/"):
            if name not in ("", ".."):
                path += f"/{name}"
                for group in self._jobs_by_name.get(name, ()):
                    inside = found is None or group.outer is found
                    if inside and (path.endswith(group.path) or group.path.endswith(path)):
                        found = group.job
        return found

    def close(self) -> None:
        self._forget(self._root, 0)
        self.inotify.close()

    def _watch(self, group: Cgroup, now: float) -> None:
        group.children = {}
        group.watch = self.inotify.add(self.hierarchy.root + group.path)
        if group.watch is None:
            self.unwatched.add(group)
        else:
            self._watched[group.watch] = group
        self._rescan(group, now)
        self._read_branch(group, [], now, rebase=True)

    def _rescan(self, branch: Cgroup, now: float) -> None:
        if (children := branch.children) is None:
            return
        try:
            with os.scandir(self.hierarchy.root + branch.path) as entries:
                present = {e.name: e.inode() for e in entries if e.is_dir(follow_symlinks=False)}
        except OSError:
            return
        gone = {name: child for name, child in children.items() if present.get(name) != child.inode}
        enclosing = branch.job or branch.outer
        for name, inode in present.items():
            has_room = not enclosing or enclosing.nested_cgroups < MAX_NESTED_CGROUPS
            if name in gone or (name not in children and has_room):
                children[name] = self._add(branch, name, inode, now)
        for name in gone.keys() - present.keys():
            del children[name]
        if gone:
            self._charge_removed(branch, list(gone.values()), now)

    def _add(self, parent: Cgroup, name: str, inode: int, now: float) -> Cgroup:
        path, outer = f"{parent.path}/{name}", parent.job or parent.outer
        job = self._match(path, inode, outer)
        group = Cgroup(path, inode, job, outer, self.hierarchy.open_counter(path), now)
        group.total_us = self._checkpoints.get(f"{self.hierarchy.controller}{inode}", 0)
        self._read(group, now)
        group.rate, group.rate_from = 1e6, (now, group.total_us)
        if outer:
            outer.nested_cgroups += 1
        if job:
            job.add_member()
            self._jobs_by_name.setdefault(name, []).append(group)
            self.young[group] = now
        enclosing = job or outer
        if self.hierarchy.may_hold_jobs(path) and (not enclosing or enclosing.may_contain_jobs_at(path)):
            self._watch(group, now)
        return group

    def _read(self, group: Cgroup, now: float) -> int | None:
        total_us = self.hierarchy.cpu_us(group.path, group.counter_fd)
        if total_us is not None:
            if total_us > group.total_us:
                group.charge(total_us - group.total_us)
            since, then_us = group.rate_from
            if now - since >= _MIN_RATE_SECONDS:
                group.rate, group.rate_from = max(0, total_us - then_us) / (now - since), (now, total_us)
            group.total_us, group.read_at = total_us, now
        return total_us

    def _read_branch(self, branch: Cgroup, gone: list[Cgroup], now: float, rebase: bool) -> int | None:
        """Read a branch and its children, and return the time in it that has no owner yet."""
        before_us = self.hierarchy.cpu_us(branch.path, branch.counter_fd)
        totals = [self._read(child, now) for child in (branch.children or {}).values()]
        after_us = self.hierarchy.cpu_us(branch.path, branch.counter_fd)
        if before_us is None or after_us is None:
            return None
        beyond_us = (before_us + after_us) // 2
        for child, total_us in zip((branch.children or {}).values(), totals, strict=True):
            beyond_us -= child.known_us() if total_us is None else total_us
        if None in totals and not rebase:
            return 0  # A child has just vanished. Its last CPU time stays here until inotify reports it.
        unowned_us = beyond_us - branch.beyond_children_us - sum(group.known_us() for group in gone)
        branch.beyond_children_us = beyond_us
        return unowned_us

    def _charge_removed(self, branch: Cgroup, gone: list[Cgroup], now: float) -> None:
        """Share out the time that removed cgroups used after their last reading, by their recent rates."""
        unowned_us = self._read_branch(branch, gone, now, rebase=True)
        removed_jobs = [g for top in gone for g in top.subtree() if g.job and g.outer is top.outer]
        # The small constants give a share even to a job that was idle, or was read a moment ago.
        estimates_us = [(group.rate + 1000) * (now - group.read_at + 0.001) for group in removed_jobs]
        if unowned_us is None and branch is not self._root and not self._exists(branch):
            # The branch was removed too. Keep its children, so that its parent charges them all.
            assert branch.children is not None
            branch.children.update((f"/{group.inode}", group) for group in gone)
            return
        if branch is self._root or branch.job:
            # These have processes of their own, whose time is in the same figure.
            most_us = sum(estimates_us)
        else:
            most_us = sum(now - group.read_at + 1 for group in removed_jobs) * 1e6 * _CPUS
        if unowned_us and unowned_us > 0 and self.hierarchy.parents_keep_time:
            for group, estimate_us in zip(removed_jobs, estimates_us, strict=True):
                group.charge(int(min(unowned_us, most_us) * (estimate_us / sum(estimates_us))))
        for group in gone:
            self._forget(group, now)

    def _exists(self, group: Cgroup) -> bool:
        try:
            return os.stat(self.hierarchy.root + group.path).st_ino == group.inode
        except OSError:
            return False

    def _forget(self, top: Cgroup, now: float) -> None:
        for group in list(top.subtree()):
            if group.counter_fd is not None:
                self.hierarchy.close_counter(group.counter_fd)
            # Before Linux 7, a removed cgroup's watch stays until it is taken off.
            if group.watch is not None and self._watched.get(group.watch) is group:
                self.inotify.remove(group.watch)
                del self._watched[group.watch]
            self.unwatched.discard(group)
            self.young.pop(group, None)
            group.children = group.counter_fd = None
            if group.outer:
                group.outer.nested_cgroups -= 1
            if group.job:
                group.job.remove_member(now)
                name = group.path.rpartition("/")[2]
                self._jobs_by_name[name].remove(group)
                if not self._jobs_by_name[name]:
                    del self._jobs_by_name[name]
