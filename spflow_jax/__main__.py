import sys

from spflow_jax.cli import main

sys.exit(main())
