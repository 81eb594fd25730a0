"""The first format of the ledger, from which later migrations start.

A new ledger is made from `schema.py` and stamped with the newest revision, so nothing leads up to this one.
"""

revision = "2"
down_revision = None
