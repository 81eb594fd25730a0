"""The per-node exporter: read meters and jobs, attribute, store, publish."""
