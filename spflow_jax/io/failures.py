"""One message, with the file's name, for whatever goes wrong while it is parsed."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from spflow_jax.errors import SpflowError


@contextmanager
def parsing(what: object, kind: str) -> Iterator[None]:
    """Turns any failure of the block into a `SpflowError` that names `what`, which should be a `kind`."""
    try:
        with np.errstate(all="ignore"):  # Files hold signalling NaNs and the largest floats.
            yield
    except SpflowError as error:
        raise SpflowError(f"Cannot read {what}: {error}") from None
    except ImportError:
        raise
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise SpflowError(f"Cannot read {what}: {str(error.strerror or error).lower()}.") from error
    except BaseException as error:  # Each library has exceptions of its own, and those in Rust panic.
        if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
            raise
        detail = " ".join(str(error).split())[:200]
        raise SpflowError(
            f"Cannot read {what}: it is cut short, damaged or not {kind} ({type(error).__name__}: {detail})."
        ) from error
