"""The work of the commands, as one pipeline: read, search, vote, write."""
