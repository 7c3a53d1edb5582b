"""Point cloud files and the raw files of public data sets."""
