"""Label-free flow for whole scans: ground, ego motion, objects."""
