"""The devices of OpenCL's drivers, which are reached through pyopencl."""
