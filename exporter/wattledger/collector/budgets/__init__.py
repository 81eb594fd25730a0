"""Publishes the use of each budget."""
