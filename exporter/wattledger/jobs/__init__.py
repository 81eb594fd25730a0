"""Which cgroups and processes are jobs, what they are called, and what they hold and use."""

from wattledger.jobs.tracker import JobTracker

__all__ = ["JobTracker"]
