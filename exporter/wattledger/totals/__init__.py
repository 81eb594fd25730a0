"""Reads booked totals from Prometheus, for budgets and reports."""
