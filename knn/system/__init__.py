"""What the machine and its operating system give this process. It imports no NumPy at the start."""
