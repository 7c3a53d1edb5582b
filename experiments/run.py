"""Train from a config: python experiments/run.py --config experiments/configs/NAME.yaml [key=value ...]"""

import sys

from spflow_jax.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
