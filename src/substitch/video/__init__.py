"""Video I/O: probing, decoding, clip sampling and encoding. The only package that uses PyAV."""
