"""The animation in the README: a generated drive, estimated from its scans alone.

python -m experiments.street_animation docs/street.gif
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

from spflow_jax.data.synthetic import generate_log
from spflow_jax.logs.estimation import estimate_log
from spflow_jax.logs.replay import show_log

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for index, sweep in enumerate(generate_log(1, 26, rate=10, speed=5, beams=64, columns=1800)):
            np.save(f"{folder}/{index}.npy", sweep.cloud.points)
        [report] = estimate_log(folder, Path(folder, "results"))
        show_log(report.output, sys.argv[1], title="What moves in a generated street, from its scans alone")
