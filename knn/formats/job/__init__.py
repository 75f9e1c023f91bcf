"""Job files: a header, labelled points and queries, as text."""
