"""Dataflow jobs, from what Cloud Monitoring records about their workers."""
