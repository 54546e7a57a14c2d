"""Notices that a model has gone stale, and finds a better one. It knows nothing of Kafka."""
