"""Asks the ledger, and prints the answer."""
