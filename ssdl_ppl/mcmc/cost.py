"""The work of a transition, and the limit above which a problem is refused."""

from collections.abc import Sequence
from dataclasses import replace

from ssdl_ppl._runtime import checks
from ssdl_ppl.errors import InputError
from ssdl_ppl.models.network import Network

MOST_WORK = 1e6
"""The default limit on `work`, at which a run takes several minutes for few effective draws."""
WORK_PER_SECOND = 5e9
"""The `gradient_work` that one core does, roughly."""


def work(n_rows: int, networks: Sequence[Network]) -> float:
    """What one transition costs, roughly: passes over the rows, more of them as S grows."""
    n_active = sum(network.n_active for network in networks)
    size = sum(network.n_coefficients for network in networks)
    return (n_rows + 100) * (size + 30) * (1 + n_active / 40)


def gradient_work(n_rows: int, networks: Sequence[Network]) -> float:
    """What a Langevin step costs, roughly."""
    size = 0
    for network in networks:
        shape = network.architecture
        # Inputs behind closed gates are skipped, and the wider a table, the more of them are.
        n_read = min(shape.n_features, round((24 * shape.n_features) ** 0.5))
        shape = replace(shape, n_features=n_read) if network.gates else shape
        # The additive path's terms come from memory, so that its coefficients cost double.
        size += shape.n_coefficients + shape.fan_ins[-1].item() * shape.n_outputs
    return (n_rows + 150) * max(size, 300)


def refuse_if_too_large(cost: float, limit: float | None) -> None:
    if limit is not None and cost > checks.positive_number("max_work", limit):
        raise InputError(
            f"The problem is too large to sample in reasonable time: the work of a transition, "
            f"which grows with the rows, T and S, is {cost:.2g}, and the limit is {limit:.2g}. Use "
            "a smaller network or fewer rows, use fit_svi, or pass max_work=None to run it anyway."
        )
