"""Reads what Google Dataflow jobs used from Cloud Monitoring, and models their power."""
