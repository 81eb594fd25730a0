"""Measuring a block of code, a command or a benchmark, with no server."""
