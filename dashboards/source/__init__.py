"""Builds the dashboards' JSON. `make generate` writes it into the folder above."""
