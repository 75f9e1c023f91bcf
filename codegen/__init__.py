"""The compiler: (shape, target, parameters) -> OpenCL source and launch recipe."""
