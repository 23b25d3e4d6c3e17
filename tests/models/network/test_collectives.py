import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rackcast.models.errors import InputError
from rackcast.models.network.collectives import ALGORITHMS
from rackcast.models.network.placement import place
from rackcast.models.transfers import Interconnect, cheapest_route, transfer_time_s

GIB = 2.0**30


@pytest.fixture(scope="module")
def links(scenario):
    return lambda *overrides: Interconnect.of(scenario("topology.gpus=1536", *overrides))


def time_s(links, collective, size_bytes, ranks, stride=1):
    return float(transfer_time_s(links, collective, size_bytes, place(links.fabric, ranks, stride)))


def sent_bytes(route, link):
    return sum(load.size_bytes for phase in route.phases for load in phase.loads if load.link == link)


@pytest.mark.parametrize(
    ("per_node", "ranks", "stride", "domains"),
    [
        (8, 8, 1, 1),
        (8, 16, 1, 2),
        (8, 4, 8, 4),
        (8, 8, 2, 2),
        (4, 8, 1, 2),
        (1, 4, 1, 4),
        (6, 2, 1, 1),
        (6, 4, 1, 2),
    ],
)
def test_domains_follow_from_where_ranks_sit(links, per_node, ranks, stride, domains):
    starts = [gpu for gpu in range(96) if gpu % (ranks * stride) < stride]
    counted = max(len({(start + stride * rank) // per_node for rank in range(ranks)}) for start in starts)
    assert (
        place(links(f"topology.gpus_per_node={per_node}").fabric, ranks, stride).domains == counted == domains
    )


@pytest.mark.parametrize(
    ("collective", "algorithm", "ranks", "scaleup", "scaleout"),
    [
        ("all_reduce", "ring", 8, 2 * 7 / 8, 0),
        ("all_gather", "ring", 8, 7 / 8, 0),
        ("all_reduce", "in_switch", 8, 9 / 8, 0),
        ("all_reduce", "in_switch", 16, 9 / 8, 1 / 8),  # between two nodes the data crosses once
        ("all_reduce", "hierarchical", 32, 2 * 7 / 8, 2 * 3 / 4 / 8),
        ("all_to_all", "direct", 16, 7 / 16, 8 / 16),
    ],
)
def test_bytes_on_each_link(links, collective, algorithm, ranks, scaleup, scaleout):
    route = cheapest_route(links(), collective, GIB, place(links().fabric, ranks), algorithm)
    assert (sent_bytes(route, "scaleup"), sent_bytes(route, "scaleout")) == pytest.approx(
        (scaleup * GIB, scaleout * GIB)
    )


@given(
    collective=st.sampled_from(sorted(ALGORITHMS)),
    size_bytes=st.floats(1, 2**34),
    ranks=st.sampled_from([2, 3, 8, 16, 64, 192]),
    stride=st.sampled_from([1, 2, 8]),
)
def test_time_grows_with_size_and_falls_with_bandwidth(links, collective, size_bytes, ranks, stride):
    base = links()
    usual_s = time_s(base, collective, size_bytes, ranks, stride)
    route = cheapest_route(base, collective, size_bytes, place(base.fabric, ranks, stride))
    assert usual_s == pytest.approx(route.time_s)
    assert usual_s > sent_bytes(route, "scaleup") / 450e9
    assert time_s(base, collective, 2 * size_bytes, ranks, stride) >= usual_s
    for better in ("topology.nic_gbps_per_gpu=800", "hardware.scaleup_gb_per_s=900", "topology=full_flat"):
        assert time_s(links(better), collective, size_bytes, ranks, stride) <= usual_s * (1 + 1e-12)
    assert time_s(links("topology.oversubscription=4"), collective, size_bytes, ranks, stride) >= usual_s


def test_oversubscription_slows_only_what_crosses_the_spine(links):
    def slowdown(ranks, *overrides):
        thin = links(*overrides, "topology.oversubscription=4")
        return time_s(thin, "all_to_all", GIB, ranks) / time_s(links(*overrides), "all_to_all", GIB, ranks)

    assert slowdown(32) == 1
    assert slowdown(256) == pytest.approx(4 * 224 / 248, rel=0.1)
    assert slowdown(256, "topology=rail_optimized") == 1


def test_the_algorithm_follows_size_and_hardware(links):
    def picked(cluster, size_bytes, ranks):
        return cheapest_route(cluster, "all_reduce", size_bytes, place(cluster.fabric, ranks)).algorithm

    assert picked(links(), GIB, 8) == "in_switch"
    assert picked(links(), GIB, 2) == picked(links("hardware=a100_sxm_80"), GIB, 8) == "ring"
    assert picked(links("hardware=a100_sxm_80"), 1024, 512) == "tree"
    assert picked(links("hardware=mi300x"), 1024, 8) == "direct"


def test_a_pair_on_a_mesh_gets_one_link(links):
    for mesh, link_bytes_per_s in (
        (links("hardware=mi300x"), 64e9),
        (links("topology.gpus_per_node=4"), 150e9),
    ):
        assert 0.6 < 16 * GIB / time_s(mesh, "all_reduce", 16 * GIB, 2) / link_bytes_per_s < 1


def test_one_rank_takes_no_time_and_arrays_match_scalars(links):
    ranks = np.array([1, 2, 16])
    times_s = transfer_time_s(links(), "all_gather", GIB, place(links().fabric, ranks))
    assert list(times_s) == [0, time_s(links(), "all_gather", GIB, 2), time_s(links(), "all_gather", GIB, 16)]


def test_a_misspelt_collective_names_the_nearest(links):
    with pytest.raises(InputError, match="Did you mean all_reduce"):
        time_s(links(), "allreduce", GIB, 8)
