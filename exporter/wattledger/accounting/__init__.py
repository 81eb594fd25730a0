"""Turns readings into stored joules: counter deltas, idle baselines, attribution and the store."""
