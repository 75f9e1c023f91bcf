"""A compiler that refuses every source."""
