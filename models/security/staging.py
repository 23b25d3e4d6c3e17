"""Traffic that passes through the confidential VM's bounce buffers. One CPU thread serves each GPU's."""

from dataclasses import replace

import numpy as np

from rackcast.models.columns import Array, Columns
from rackcast.models.network.phases import Load, Phase, Route, streaming_time_s
from rackcast.models.network.placement import Group
from rackcast.models.security.cipher_work import link_bytes


def protected_copy(phase: Phase, terms: Columns) -> Phase:
    """A copy between a GPU and its host."""
    (link,) = phase.loads
    bounce = Load("bounce", terms.bounces * link.size_bytes, terms.bounce_bytes_per_s)
    return replace(
        phase,
        latency_s=np.maximum(phase.latency_s, terms.copy_latency_s),
        loads=(replace(link, bytes_per_s=link.bytes_per_s * terms.host_efficiency), bounce),
    )


def _network_messages(phase: Phase, group: Group) -> Array:
    if phase.pattern == "direct":
        return group.ranks - group.per_domain
    if phase.pattern in ("tree", "switch"):
        return np.minimum(phase.steps, 2 * np.ceil(np.log2(group.domains)))
    return phase.steps


def _staged_phase(phase: Phase, group: Group, terms: Columns) -> Phase:
    # A rank sends and receives at once: each byte is copied out and sealed, and another opened and copied in.
    size_bytes = 2 * terms.stages_scaleout * link_bytes(phase, "scaleout")
    bounce = Load("bounce", size_bytes, terms.bounce_bytes_per_s)
    cipher = Load("host_cipher", size_bytes, terms.host_cipher_bytes_per_s)
    loads = (*phase.loads, bounce, cipher)
    added_s = (size_bytes > 0) * 2 * _network_messages(phase, group) * terms.copy_latency_s
    if not np.all(terms.staging_pipelined):
        in_turn_s = streaming_time_s(phase.loads) + bounce.time_s + cipher.time_s
        added_s = added_s + np.where(terms.staging_pipelined, 0.0, in_turn_s - streaming_time_s(loads))
    return replace(phase, latency_s=phase.latency_s + added_s, loads=loads)


def staged(route: Route, group: Group, terms: Columns) -> Route:
    """Without GPUDirect RDMA, what leaves the VM goes GPU, bounce buffer, CPU cipher, NIC, and back."""
    return replace(route, phases=tuple(_staged_phase(phase, group, terms) for phase in route.phases))
