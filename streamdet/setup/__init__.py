"""What `init`, `check` and `tune` do: write a config, judge it, and find its threshold."""
