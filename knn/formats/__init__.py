"""Files to validated arrays, and results to files."""
