"""Follows a cgroup hierarchy as jobs come and go, and charges each its CPU time.

A cgroup's counter vanishes with it, but its parent keeps the time. So what a parent has beyond its live
children grows, when one of them is removed, by exactly that child's final count.
"""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from wattledger.jobs.cgroups import Hierarchy
from wattledger.jobs.inotify import OVERFLOW, Inotify
from wattledger.jobs.job import Job

MAX_INNER = 1024
"""Directories followed inside one job, where users can make them. The rest count as that job."""
YOUNG_SECONDS = 5
_MIN_RATE_SECONDS = 0.1
_CPUS = os.cpu_count() or 1

Match = Callable[[str, int, Job | None], Job | None]
"""The job that a new directory stands for, from its path, its inode and the job around it."""


@dataclass(slots=True, eq=False)
class Group:
    """A directory. One that may lead to jobs has `children`, and is watched."""

    path: str
    inode: int
    job: Job | None
    outer: Job | None
    held: int | None
    read_at: float
    children: "dict[str, Group] | None" = None
    watch: int | None = None
    total_us: int = 0
    beyond_children_us: int = 0
    rate: float = 1e6
    """Microseconds a second, of late; one CPU until it is known."""
    rate_from: tuple[float, int] = (0.0, 0)

    def charge(self, cpu_us: int) -> None:
        if self.job:
            self.job.charge(cpu_us, self.outer)

    def below(self) -> "Iterator[Group]":
        yield self
        for child in (self.children or {}).values():
            yield from child.below()

    def known_us(self) -> int:
        if self.job or self.children is None:
            return self.total_us
        return self.beyond_children_us + sum(child.known_us() for child in self.children.values())


class CgroupTree:
    def __init__(self, hierarchy: Hierarchy, match: Match, marks: dict[str, int], now: float) -> None:
        self.hierarchy = hierarchy
        self.inotify = Inotify()
        self.young: dict[Group, float] = {}
        self.unwatched: set[Group] = set()
        self._match = match
        self._marks = marks
        self._watched: dict[int, Group] = {}
        self._jobs_by_name: dict[str, list[Group]] = {}
        self._root = Group("", 0, None, None, hierarchy.hold(""), now)
        self._descend(self._root, now)
        self._marks = {}
        self.young.clear()

    def follow(self, now: float) -> None:
        """Take in the directories that came and went, and read the young jobs, which may not see a tick."""
        watches = self.inotify.changed()
        watches = set(self._watched) if OVERFLOW in watches else watches
        changed = [self._watched[watch] for watch in watches if watch in self._watched]
        for group in sorted([*changed, *self.unwatched], key=lambda group: -len(group.path)):
            self._list(group, now)
        for group, born in list(self.young.items()):
            self._read(group, now)
            if now - born > YOUNG_SECONDS:
                del self.young[group]

    def read_all(self, now: float) -> None:
        self.follow(now)
        for branch in [*self._watched.values(), *self.unwatched]:
            if branch.children and self._settle(branch, [], now, rebase=False) is None:
                self._list(branch, now)

    def marks(self) -> dict[str, int]:
        prefix = self.hierarchy.controller
        return {f"{prefix}{g.inode}": g.total_us for groups in self._jobs_by_name.values() for g in groups}

    def job_of(self, pid: int) -> Job | None:
        """Matched by the path's end: from inside a cgroup namespace, its start reads `/../..`."""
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
        self._drop(self._root, 0)
        self.inotify.close()

    def _descend(self, group: Group, now: float) -> None:
        group.children = {}
        group.watch = self.inotify.add(self.hierarchy.root + group.path)
        if group.watch is None:
            self.unwatched.add(group)
        else:
            self._watched[group.watch] = group
        self._list(group, now)
        self._settle(group, [], now, rebase=True)

    def _list(self, branch: Group, now: float) -> None:
        if (children := branch.children) is None:
            return
        try:
            with os.scandir(self.hierarchy.root + branch.path) as entries:
                present = {e.name: e.inode() for e in entries if e.is_dir(follow_symlinks=False)}
        except OSError:
            return
        gone = {name: child for name, child in children.items() if present.get(name) != child.inode}
        around = branch.job or branch.outer
        for name, inode in present.items():
            if name in gone or (name not in children and not (around and around.inner >= MAX_INNER)):
                children[name] = self._add(branch, name, inode, now)
        for name in gone.keys() - present.keys():
            del children[name]
        if gone:
            self._bury(branch, list(gone.values()), now)

    def _add(self, parent: Group, name: str, inode: int, now: float) -> Group:
        path, outer = f"{parent.path}/{name}", parent.job or parent.outer
        job = self._match(path, inode, outer)
        group = Group(path, inode, job, outer, self.hierarchy.hold(path), now)
        group.total_us = self._marks.get(f"{self.hierarchy.controller}{inode}", 0)
        self._read(group, now)
        group.rate, group.rate_from = 1e6, (now, group.total_us)
        if outer:
            outer.inner += 1
        if job:
            job.join()
            self._jobs_by_name.setdefault(name, []).append(group)
            self.young[group] = now
        around = job or outer
        leads_on = not around or (around.nests and around.nests.fullmatch(path, len(around.path)))
        if leads_on and self.hierarchy.may_hold_jobs(path):
            self._descend(group, now)
        return group

    def _read(self, group: Group, now: float) -> int | None:
        total_us = self.hierarchy.cpu_us(group.path, group.held)
        if total_us is not None:
            if total_us > group.total_us:
                group.charge(total_us - group.total_us)
            since, then_us = group.rate_from
            if now - since >= _MIN_RATE_SECONDS:
                group.rate, group.rate_from = max(0, total_us - then_us) / (now - since), (now, total_us)
            group.total_us, group.read_at = total_us, now
        return total_us

    def _settle(self, branch: Group, gone: list[Group], now: float, rebase: bool) -> int | None:
        """Read a branch and its children, and return the time in it that has no owner yet."""
        before_us = self.hierarchy.cpu_us(branch.path, branch.held)
        totals = [self._read(child, now) for child in (branch.children or {}).values()]
        after_us = self.hierarchy.cpu_us(branch.path, branch.held)
        if before_us is None or after_us is None:
            return None
        beyond_us = (before_us + after_us) // 2
        for child, total_us in zip((branch.children or {}).values(), totals, strict=True):
            beyond_us -= child.known_us() if total_us is None else total_us
        if None in totals and not rebase:
            return 0  # A child vanished just now. Its last time must wait here until the news arrives.
        unowned_us = beyond_us - branch.beyond_children_us - sum(group.known_us() for group in gone)
        branch.beyond_children_us = beyond_us
        return unowned_us

    def _bury(self, branch: Group, gone: list[Group], now: float) -> None:
        """Share out what removed cgroups used after their last reading, by their pace before it."""
        unowned_us = self._settle(branch, gone, now, rebase=True)
        heirs = [g for top in gone for g in top.below() if g.job and g.outer is top.outer]
        guesses = [(group.rate + 1000) * (now - group.read_at + 0.001) for group in heirs]
        if unowned_us is None and branch is not self._root and not self._exists(branch):
            # The branch went too. Its parent will settle both.
            assert branch.children is not None
            branch.children.update((f"/{group.inode}", group) for group in gone)
            return
        # The root and jobs have processes of their own, whose time is in the same figure.
        shared = branch is self._root or branch.job
        most_us = sum(guesses) if shared else sum(now - g.read_at + 1 for g in heirs) * 1e6 * _CPUS
        if unowned_us and unowned_us > 0 and self.hierarchy.parents_keep_time:
            for group, guess in zip(heirs, guesses, strict=True):
                group.charge(int(min(unowned_us, most_us) * (guess / sum(guesses))))
        for group in gone:
            self._drop(group, now)

    def _exists(self, group: Group) -> bool:
        try:
            return os.stat(self.hierarchy.root + group.path).st_ino == group.inode
        except OSError:
            return False

    def _drop(self, top: Group, now: float) -> None:
        for group in list(top.below()):
            if group.held is not None:
                self.hierarchy.release(group.held)
            # Before Linux 7, a removed cgroup's watch stays until it is taken off.
            if group.watch is not None and self._watched.get(group.watch) is group:
                self.inotify.remove(group.watch)
                del self._watched[group.watch]
            self.unwatched.discard(group)
            self.young.pop(group, None)
            group.children = group.held = None
            if group.outer:
                group.outer.inner -= 1
            if group.job:
                group.job.leave(now)
                name = group.path.rpartition("/")[2]
                self._jobs_by_name[name].remove(group)
                if not self._jobs_by_name[name]:
                    del self._jobs_by_name[name]
