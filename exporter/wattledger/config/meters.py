"""The `meters` section: sources of joules that cannot be found unaided."""

from wattledger.config.section import Section


class MetersConfig(Section, frozen=True):
    pass
