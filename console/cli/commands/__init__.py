"""The commands: each parses its options, calls `operations`, and prints the result."""
