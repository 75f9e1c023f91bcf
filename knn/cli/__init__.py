"""The commands. They read options and print; the work is done elsewhere."""
