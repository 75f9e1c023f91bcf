"""Exact search of sparse rows, such as TF-IDF vectors, through an inverted index."""
