"""From users' tables to a dataset."""
