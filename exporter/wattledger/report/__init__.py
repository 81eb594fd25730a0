"""Questions to Prometheus, and their tables."""
