"""Bytes and files to Batch."""
