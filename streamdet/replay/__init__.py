"""NATO streams, and publishing them or a user's file at a set pace."""
