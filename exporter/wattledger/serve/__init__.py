"""The HTTP server of the node exporter and of the collector."""
