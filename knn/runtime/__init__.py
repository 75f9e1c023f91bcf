"""Devices, the binary cache, buffers and launches. Nothing else imports pyopencl."""
