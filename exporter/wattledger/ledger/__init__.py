"""The one record of totals: energy by job and time of use, in SQL. docs/ledger.md has the method."""
