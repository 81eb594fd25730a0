"""The `jobs` section: how jobs are found and named."""

from wattledger.config.section import Section


class JobsConfig(Section, frozen=True):
    pass
