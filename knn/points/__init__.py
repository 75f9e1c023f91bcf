"""What an index holds, as an immutable snapshot."""
