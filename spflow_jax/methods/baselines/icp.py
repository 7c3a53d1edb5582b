"""Point-to-point iterative closest point (Besl and McKay, 1992): one rigid motion for the whole cloud."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from spflow_jax.geometry.rigid import Points, RigidTransform, fit_rigid
from spflow_jax.methods.baselines.subsampling import at_most
from spflow_jax.types import Cloud, Vectors


@dataclass(frozen=True)
class IcpConfig:
    rounds: int = 100
    # Matches longer than this many times the median are taken for points that one cloud alone sees.
    longest_match: float = 5.0
    # A round that moves the points by less than this share of the median match is the last.
    tolerance: float = 1e-3
    most_sources: int = 8192
    most_targets: int = 131_072


def icp(source: Points, target: Points, config: IcpConfig) -> RigidTransform:
    """The motion that takes the (n, 3) source onto the (m, 3) target, starting from none."""
    source, target = at_most(source, config.most_sources), at_most(target, config.most_targets)
    tree = KDTree(target, balanced_tree=False)
    motion, moved = RigidTransform.identity(), source
    for _ in range(config.rounds):
        lengths, rows = tree.query(moved, workers=-1)
        # The mean keeps the limit useful when most matches are exact, as along a sliding plane.
        typical = max(np.median(lengths), 0.5 * lengths.mean())
        motion = fit_rigid(source, target[rows], lengths / config.longest_match <= typical)
        before, moved = moved, motion.apply(source)
        if np.abs(moved - before).max() <= config.tolerance * typical:
            break
    return motion


def icp_flow(source: Cloud, target: Cloud) -> Vectors:
    """The (n, 3) flow of the source, in the clouds' own frame and units, with the default settings."""
    return icp(source.points, target.points, IcpConfig()).flow(source.points).astype(np.float32)
