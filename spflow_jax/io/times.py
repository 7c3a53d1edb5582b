"""Files of one time for each scan."""

from datetime import UTC, datetime
from pathlib import Path

import numpy as np
from jaxtyping import Float


def read_times(path: Path) -> Float[np.ndarray, "n"]:
    lines = [line.strip() for line in path.read_text().splitlines() if line.strip()]
    if ":" in lines[0]:
        return np.array([datetime.fromisoformat(line).replace(tzinfo=UTC).timestamp() for line in lines])
    return np.array(lines, float)
