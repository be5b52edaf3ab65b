"""Type aliases that several layers share. They are evaluated lazily, so this imports nothing."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import jax
    import numpy as np
    import pandas as pd
    from numpy.typing import ArrayLike

type Array = np.ndarray | jax.Array
"""For code that serves both NumPy and JAX."""

type Scalar = float | jax.Array
"""A number that is traced in compiled code, so that another value compiles nothing."""

type TableLike = ArrayLike | pd.DataFrame
"""A user's X, of shape (rows, features). Polars and pyarrow tables are converted on entry."""

type Model = Callable[..., object]
"""A `SparseBNN`, or a NumPyro model `model(X, y, **model_kwargs)` that calls `sparse_network`."""

type Sites = dict[str, np.ndarray]
"""Values of a model's latent sites, by name."""

type Message = dict[str, Any]
"""What NumPyro's effect handlers are told of one site, and what a trace keeps of it."""

type Record = dict[str, Any]
"""JSON values, with NumPy arrays allowed at any depth."""
type Advance = Callable[[float], None]
"""Adds to the work that a progress bar shows as done."""
