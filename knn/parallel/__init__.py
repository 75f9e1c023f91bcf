"""Several devices on one search, and several processes under MPI."""
