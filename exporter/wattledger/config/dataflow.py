"""The `dataflow` section."""

from wattledger.config.section import Section


class DataflowConfig(Section, frozen=True):
    projects: tuple[str, ...] = ()
