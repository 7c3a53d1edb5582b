"""Neighbours, sampling, normals and rigid bodies, on the host."""
