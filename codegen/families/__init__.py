"""A module for each family of search kernels. Its KERNELS are those that `--kernel` takes."""
