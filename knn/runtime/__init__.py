"""Devices, the binary cache, buffers and launches."""
