"""Pseudo labels: match by optimal transport, refine, densify."""
