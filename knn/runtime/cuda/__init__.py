"""NVIDIA's cards through CUDA's driver. clang compiles the same OpenCL C to PTX for them."""
