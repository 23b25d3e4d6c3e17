"""A cluster's state packed for the compiled loop, and what the loop records, handed back."""

import numpy as np

from rackcast.models.parallel.paths import Link, Paths
from rackcast.models.serving.compiled import state as s
from rackcast.models.serving.compiled.loop import advance
from rackcast.models.serving.compiled.state import NONE, USES, Records, State, Wires
from rackcast.models.serving.engine.events import ARRIVAL, STUCK_TICKS, TICK, no_progress
from rackcast.models.serving.engine.replica import Replica
from rackcast.models.serving.memory_usage import MemoryUsage
from rackcast.models.serving.operators import request_kv_bytes
from rackcast.models.serving.requests import Requests
from rackcast.models.serving.tiers.context import Context
from rackcast.models.serving.tiers.links import collective_load

ROLES = {"both": s.BOTH, "prefill": s.PREFILL, "decode": s.DECODE}
OF_DEPLOYMENT = (
    *("token_budget", "max_sequences", "block_tokens", "block_bytes", "state_blocks", "gpus"),
    *("decode_reserve_tokens", "output_reserve_share", "mixes_batches", "splits_prompts", "reserves_output"),
)
# What the loop records between two visits to Python, at the least.
ROWS_AT_ONCE, SAMPLES_AT_ONCE = 8192, 64


class CompiledFleet:
    def __init__(
        self,
        context: Context,
        usage: MemoryUsage,
        replicas: list[Replica],
        requests: Requests,
        clients: int,
        first_tick_s: float,
        most_samples: int,
    ) -> None:
        self._context, self._usage = context, usage
        # One replica of each pool stands for it. The one that decodes is first.
        self._pools = pools = [one for _, one in sorted({one.hands_on: one for one in replicas}.items())]
        paths, slots = context.links.paths, max(one.deployment.max_sequences for one in pools)
        by_gpu = sorted((gpu, one.index) for one in replicas for gpu in one.gpus)
        # Half of each array that the loop fills holds all that one event can add to it.
        self._state = state = State(
            run=np.zeros(1, s.RUN),
            replicas=_replica_records(replicas),
            requests=np.concatenate([_request_records(one, pools, requests) for one in pools]),
            events=np.empty(8 * (min(len(replicas) * slots, len(requests)) + 2 * len(replicas)), s.EVENT),
            costs=_cost_tables(pools),
            endings=np.empty((len(replicas), slots), np.int64),
            chunks=np.empty((len(replicas), slots), np.int64),
            by_phase=np.zeros((len(replicas), pools[0].batch.block_tokens), np.int64),
            woken=np.empty(len(replicas), np.int64),
            by_gpu=np.array([index for _, index in by_gpu]),
            rows=np.empty(ROWS_AT_ONCE + 2 * len(by_gpu), s.ROW),
            pauses=np.empty(2 * slots + 2, s.PAUSE),
            samples=np.empty((SAMPLES_AT_ONCE, len(replicas)), s.MEMORY),
        )
        legs_each = max(len(one.gpus) for one in pools)
        self._names = _link_names(paths, by_gpu[-1][0] + 1 if len(pools) > 1 else 0)
        self._wires = _wires(paths, replicas, self._names, legs_each)
        self._run = record = state.run[0]
        record["requests"] = record["open_requests"] = len(requests)
        record["clients"], record["most_samples"] = clients, most_samples
        record["span_s"], record["legs_each"] = requests.span_s, legs_each
        if len(pools) > 1:
            decode = pools[0].deployment
            record["has_pools"], record["is_pushed"] = True, decode.decode_reserve_tokens > 0
            record["handoff_s"], record["scaleup_domain"] = decode.costs.fit.handoff_s, paths.scaleup_domain
            record["latency_s"] = paths.prices["peer"].latency_s, paths.prices["remote"].latency_s
        first_s = 0.0 if clients else requests.arrival_s[0]
        arrival = ARRIVAL * s.SERIALS + 1, s.SEND, clients, first_s
        tick = TICK * s.SERIALS + 2, s.SAMPLE, 0, first_tick_s
        state.events[:2] = [arrival, tick] if first_s <= first_tick_s else [tick, arrival]
        record["events"] = record["serial"] = 2
        self._show_requests(len(requests))

    def _show_requests(self, count: int) -> None:
        """The log's columns become views of the records."""
        log, rows = self._context.log, self._state.requests
        for name in ("arrival_s", "first_token_s", "finish_s", "transfer_s", "replica"):
            setattr(log, name, rows[name][:count])
        if len(rows) > count:
            log.prefill_replica = rows["replica"][count:]  # type: ignore[assignment]

    def run(self, until_s: float) -> int:
        """Returns how many requests are still open."""
        run = self._run
        while run["open_requests"] and run["now_s"] < until_s:
            advance(self._state, self._wires, float(until_s))
            if run["quiet_ticks"] > STUCK_TICKS:
                raise no_progress(run["now_s"])
            self._empty_records()
            if 2 * run["events"] > len(events := self._state.events):
                self._state = self._state._replace(events=np.resize(events, 2 * len(events)))
        self._context.events.now_s = float(run["now_s"])
        if not run["open_requests"] and run["has_pools"]:
            self._count_copies()
        return int(run["open_requests"])

    def _empty_records(self) -> None:
        run, state, log = self._run, self._state, self._context.log
        log.stretch_values.frombytes(state.rows[: run["rows"]].tobytes())
        log.pauses += state.pauses[: run["pauses"]].tolist()
        if run["preemptions"]:
            log.counts["preemptions"] = int(run["preemptions"])
        samples = state.samples[: run["samples"]]
        self._usage.add_own(
            samples["time_s"][:, 0], samples["blocks"], samples["live_bytes"], samples["unmet_bytes"]
        )
        run["rows"] = run["pauses"] = run["samples"] = 0

    def _count_copies(self) -> None:
        rows = self._state.requests[: self._run["requests"]]
        received_bytes = int(rows["rank_bytes"][rows["is_served"]].sum()) * len(self._pools[0].gpus)
        self._context.log.counts["kv_received_bytes"] = received_bytes
        carried = zip(self._names, self._wires.links["carried_bytes"].tolist(), strict=True)
        self._context.links.set_copied({name: size for name, size in carried if name and size})


def _replica_records(replicas: list[Replica]) -> Records:
    rows = np.zeros(len(replicas), s.REPLICA)
    for name in OF_DEPLOYMENT:
        rows[name] = [getattr(one.deployment, name) for one in replicas]
    for row, one in zip(rows, replicas, strict=True):
        row["index"], row["role"], row["pool"] = one.index, ROLES[one.role], one.hands_on
        row["first_gpu"], row["prefill_floor_s"] = one.gpus[0], one.deployment.costs.prefill_floor_s
        row["most_blocks"], row["room_blocks"] = one.most_blocks, one.kv.room_blocks  # type: ignore[attr-defined]
    rows["prefilling"] = rows["first"] = NONE
    return rows


def _request_records(replica: Replica, pools: list[Replica], requests: Requests) -> Records:
    """As this replica's pool takes them."""
    rows, deployment = np.zeros(len(requests), s.REQUEST), replica.deployment
    inputs, outputs = requests.input_tokens, requests.output_tokens
    rows["prompt_tokens"], rows["remaining"] = inputs, 1 if replica.hands_on else outputs
    tokens, window = inputs + rows["remaining"] - 1, deployment.service.shard.model.sliding_window

    def unfilled_bytes(held: Records) -> Records:
        return np.maximum(window - held, 0) * deployment.window_token_bytes

    rows["unused_blocks"] = unfilled_bytes(tokens) // deployment.block_bytes
    rows["final_blocks"] = (
        deployment.state_blocks - -tokens // deployment.block_tokens - rows["unused_blocks"]
    )
    state_bytes = request_kv_bytes(deployment.service.shard, 0) - unfilled_bytes(inputs)
    rows["rank_bytes"] = inputs * (deployment.block_bytes // deployment.block_tokens) + state_bytes
    fits = (inputs + outputs - 1 <= pools[0].most_tokens) & (inputs <= pools[-1].most_tokens)
    rows["is_served"] = fits & (inputs + outputs <= (deployment.max_context or np.inf))
    rows["due_s"], rows["replica"] = requests.arrival_s, NONE
    for name in ("arrival_s", "first_token_s", "finish_s", "preempted_s", "transfer_s"):
        rows[name] = np.nan
    return rows


def _cost_tables(pools: list[Replica]) -> Records:
    listed = [[getattr(one.deployment.costs, name) for name in s.TABLES] for one in pools]
    tables = np.zeros((len(pools), len(listed[0]), max(len(table) for own in listed for table in own)))
    for pool, own in enumerate(listed):
        for at, table in enumerate(own):
            tables[pool, at, : len(table)] = table
    return tables


def _link_names(paths: Paths, gpus: int) -> list[Link | None]:
    """By GPU, tier and use. A peer's path has only one link at each end."""
    peer, remote = ([kind for kind, _ in paths.links(0, to)] for to in (0, paths.scaleup_domain))
    return [(kind, gpu) if kind else None for gpu in range(gpus) for kind in ("", *peer, "", *remote)]


def _wires(paths: Paths, replicas: list[Replica], names: list[Link | None], legs_each: int) -> Wires:
    links, legs = np.zeros(len(names), s.LINK), len(replicas) * legs_each
    if names:
        loads = {link: rate for one in replicas for link, rate in collective_load(paths, one).items()}
        links["bytes_per_s"] = [paths.capacity_bytes_per_s(name) if name else np.inf for name in names]
        links["collective_bytes_per_s"] = [loads.get(name, 0.0) if name else 0.0 for name in names]
        for one in replicas:
            links.reshape(-1, 2 * USES)["replica"][one.gpus] = one.index
    return Wires(
        legs=np.zeros(legs, s.LEG),
        links=links,
        refreshes=np.zeros(1, np.int64),
        moving=np.empty(legs, np.int64),
        near=np.empty(legs, np.int64),
        first_use=np.arange(legs + 1) * USES,
        link=np.empty(legs * USES, np.int64),
        weight=np.ones(legs * USES),
        spare=np.empty(len(links)),
        rising=np.zeros(len(links)),
        speed=np.empty(legs),
    )
