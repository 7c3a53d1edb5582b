"""Scoring flow against the truth."""
