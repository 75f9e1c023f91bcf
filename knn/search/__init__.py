"""From a snapshot and some queries to their neighbours. docs/architecture.md has the path."""
