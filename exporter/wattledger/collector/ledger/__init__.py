"""The loop that keeps the ledger, and what the collector publishes of it."""
