"""The recording rules at their default settings."""

from wattledger.stack import export, rules


def files() -> dict[str, str]:
    return {export.LEDGER: rules.render()}
