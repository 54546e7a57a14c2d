"""The daemon, and everything else that talks to Kafka."""
