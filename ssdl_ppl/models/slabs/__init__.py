"""Priors of an active coefficient. Each file has one, with the guide's factors that suit it."""

import ssdl_ppl


def __getattr__(name: str) -> object:
    """In the first release this was one module, which held them all."""
    return getattr(ssdl_ppl, name)
