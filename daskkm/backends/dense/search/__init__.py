"""The kernels of the default start, which may round and guess."""
