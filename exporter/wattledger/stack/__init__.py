"""The Prometheus and Grafana side: its rules, its config, and running it on one machine."""
