"""Independent runs as one program, which is how an accelerator gets enough work."""

from collections.abc import Callable, Sequence

import jax

from ssdl_ppl._runtime import devices


def stacked[Tree](trees: Sequence[Tree]) -> Tree:
    """With the runs on the first axis, shared out among the accelerators if that comes out even."""
    tree = jax.tree.map(lambda *leaves: jax.numpy.stack(leaves), *trees)
    places = devices.accelerators()
    is_even = len(places) > 1 and not len(trees) % len(places)
    return jax.device_put(tree, devices.over_rows(places)) if is_even else tree


def unstacked[Tree](tree: Tree, count: int) -> list[Tree]:
    on_host = jax.device_get(tree)
    return [jax.tree.map(lambda x, at=at: x[at], on_host) for at in range(count)]


def at_once[Item, Result](job: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`job(item)` for each item. It must be a function that JAX can trace."""
    return unstacked(jax.vmap(job)(stacked(items)), len(items))
