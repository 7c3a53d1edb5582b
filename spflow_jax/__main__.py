import sys

from spflow_jax.cli import launch

sys.exit(launch())
