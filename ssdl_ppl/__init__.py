"""Sparse Bayesian neural networks on NumPyro.

`__init__.pyi` lists the public names. Each is imported on first use, so that the command line
starts without JAX.
"""

import lazy_loader

from ssdl_ppl._runtime import released_paths

released_paths.install()
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
