"""SweepFlow as a method: the front end gives the ego motion, the ground and free space, and it the rest."""

import jax
import numpy as np

from spflow_jax.methods.protocol import ScanMethod, ScanPair, SceneMotion
from spflow_jax.methods.sweep_pair import sweep_pair
from spflow_jax.models.checkpoints.network import Network
from spflow_jax.models.protocol import build_network
from spflow_jax.models.sweep_flow.network import SweepFlow
from spflow_jax.models.sweep_flow.prediction import predict


def sweep_method(network: Network) -> ScanMethod:
    """A SweepFlow's weights as a method. It sees the two scans of a pair and no others, even in a log."""
    module, variables = build_network(network.config), jax.device_put(network.variables)
    assert isinstance(module, SweepFlow)

    def solve(scans: ScanPair) -> SceneMotion:
        source, (target, dt, ego) = scans.source, scans.witnesses[0]
        residual = np.zeros(source.points.shape)
        if (pair := sweep_pair(source, target, ego, dt)) is not None:
            flow = predict(module, variables, pair.source, pair.target).flow.reshape(-1, 3)
            # The last row is for surfels that have no sample.
            flow = np.vstack([flow @ pair.level.rotation @ ego.rotation.T, np.zeros(3)])
            residual = flow.take(pair.samples[source.voxels], axis=0)
        return SceneMotion(ego, residual)

    return ScanMethod(solve)
