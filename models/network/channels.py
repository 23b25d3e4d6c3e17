"""How many channels NCCL gives one peer, which is what limits a send. From NCCL 2.29's scheduler."""

import numpy as np

from rackcast.models.columns import Array
from rackcast.models.network.placement import Group
from rackcast.models.units import GB, MIB

# One channel's share of a GPU's NVLink rate (nccl_constants.csv).
SCALEUP_CHANNEL_SHARE = 1 / 18
# The peers in a domain share 32 channels, and one gets more only when each would carry over 16 MiB.
SCALEUP_CHANNELS, SCALEUP_CHANNEL_BYTES = 32, 16 * MIB
# NCCL_P2P_PER_CHANNEL_NET_BW: what NCCL expects of one channel to a peer across the network.
NETWORK_CHANNEL_BYTES_PER_S = 14 * GB
# A communicator has four channels for each 400 Gb/s NIC in use, up to four NICs. Each serves eight peers.
CHANNELS_PER_NIC, POOLED_NICS, PEERS_PER_CHANNEL = 4, 4, 8


def scaleup_share(size_bytes: Array, ranks: Array) -> Array:
    """The share of a switched scale-up port that one send can fill."""
    channels = np.maximum(SCALEUP_CHANNELS / ranks, size_bytes / SCALEUP_CHANNEL_BYTES)
    return np.minimum(channels * SCALEUP_CHANNEL_SHARE, 1)


def network_bytes_per_s(group: Group, nic_bytes_per_s: Array) -> Array:
    """The most that the channels to one remote peer carry.

    A peer gets enough to fill the NIC, halved until all ranks fit the communicator's channels at once.
    """
    wanted = np.exp2(np.ceil(np.log2(nic_bytes_per_s / NETWORK_CHANNEL_BYTES_PER_S)))
    nics = np.minimum(np.exp2(np.ceil(np.log2(group.per_domain))), POOLED_NICS)
    pool = np.maximum(wanted, CHANNELS_PER_NIC) * nics
    fitting = np.exp2(np.floor(np.log2(pool / np.ceil(group.ranks / PEERS_PER_CHANNEL))))
    return np.maximum(np.minimum(wanted, fitting), 1) * NETWORK_CHANNEL_BYTES_PER_S
