"""Bytes in and out, whatever they mean: paths, compression, JSON, HDF5 and atomic output."""
