"""Keeps and publishes the use of each budget."""
