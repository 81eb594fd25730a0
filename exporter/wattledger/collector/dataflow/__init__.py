"""Polls Dataflow, and books its minutes in the ledger."""
