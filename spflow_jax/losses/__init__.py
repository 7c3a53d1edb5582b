"""Losses. Each is a function of the network's outputs and the batch, and says with `needs` what it reads."""

from spflow_jax.losses.chamfer import chamfer_loss
from spflow_jax.losses.config import ChamferConfig, LossConfig
from spflow_jax.losses.protocol import Batch, needs
from spflow_jax.losses.regression import cycle_loss, label_loss

__all__ = ["Batch", "ChamferConfig", "LossConfig", "chamfer_loss", "cycle_loss", "label_loss", "needs"]
