"""One module for each sequence of launches. A family names its own in `driver`."""
