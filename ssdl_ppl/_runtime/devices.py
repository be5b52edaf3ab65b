"""Where work runs when JAX has accelerators."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import jax
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from ssdl_ppl.errors import InputError


def accelerators() -> list[jax.Device]:
    """The GPUs or TPUs in use. Several CPU devices share the same cores, so they do not count."""
    chosen = jax.config.jax_default_device
    if chosen is None:
        devices = jax.local_devices()
    else:
        devices = jax.local_devices(backend=chosen)[:1] if isinstance(chosen, str) else [chosen]
    return [device for device in devices if device.platform != "cpu"]


@contextmanager
def full_precision() -> Iterator[None]:
    """Matrix products keep all of float32, which an accelerator's by default do not.

    A CPU's always do, and asking for it there selects kernels that take three times as long.
    """
    with jax.default_matmul_precision("default" if jax.default_backend() == "cpu" else "highest"):
        yield


def over_rows(devices: Sequence[jax.Device]) -> NamedSharding:
    """Gives each device an equal part of an array's first axis."""
    listed = list(devices) if isinstance(devices, Sequence) else []
    if not listed or len({item for item in listed if isinstance(item, jax.Device)}) < len(listed):
        raise InputError(f"devices must list distinct items of jax.devices(), not {devices!r}.")
    return NamedSharding(Mesh(listed, ("rows",), (AxisType.Auto,)), PartitionSpec("rows"))


def copied_to_each[Tree](values: Tree, sharding: NamedSharding | None) -> Tree:
    """Place whole copies on the devices of `sharding`, or else on the default device."""
    return jax.device_put(values, sharding and sharding.update(spec=PartitionSpec()))
