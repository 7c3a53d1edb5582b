"""Sampling, augmentation, the input pipeline and synthetic scenes."""
