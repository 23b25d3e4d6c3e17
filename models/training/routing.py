"""How tokens spread over the experts."""

import numpy as np

from rackcast.models.columns import Array
from rackcast.models.training.runs import Runs


def expected_maximum(samples: Array) -> Array:
    """About how many deviations above the mean the largest of so many normal samples lies."""
    return np.sqrt(2 * np.log(samples))


def imbalance(runs: Runs) -> Array:
    """Tokens on the busiest expert-parallel rank, over the mean. The others wait for it."""
    workload, ep = runs.workload, runs.plan.ep
    load_cv = np.where(np.isnan(workload.expert_load_cv), runs.shared.expert_load_cv, workload.expert_load_cv)
    experts = np.maximum(runs.model.experts, 1)
    rank_cv = load_cv * np.sqrt((ep - 1) / experts)
    # A token visits an expert at most once, which bounds the load of a rank.
    most = np.minimum(ep, experts / np.maximum(runs.model.top_k, 1))
    return np.minimum(1 + workload.is_dropless * rank_cv * expected_maximum(ep), most)


def sends_once_per_place(runs: Runs) -> Array:
    """Whether a DeepEP-style dispatcher runs. Megatron's can't pad experts to a fixed capacity."""
    return (runs.software.dispatcher != "all_to_all") & (runs.workload.routing != "token_drop")


def places_visited(runs: Runs, places: Array) -> Array:
    """Over how many of so many equal parts of the experts a token's choices spread, on average."""
    model = runs.model
    # Group-limited routing closes a place to a token when it passes over every group there.
    groups_in_place = np.maximum(model.expert_groups / places, 1)
    closed_share = (1 - model.groups_per_token / model.expert_groups) ** groups_in_place
    open_places = np.maximum(places * (1 - closed_share), 1)
    return open_places * (1 - (1 - 1 / open_places) ** np.maximum(model.top_k, 1))


def routed_tokens(runs: Runs) -> Array:
    """Token copies that the busiest GPU receives for its experts, before expert slices share theirs."""
    return runs.tokens / runs.plan.tp * runs.model.top_k * imbalance(runs) * runs.expert_load
