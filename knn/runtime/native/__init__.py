"""The CPU with no runtime: clang compiles the same OpenCL C to libraries, which ctypes calls."""
