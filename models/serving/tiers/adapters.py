"""The slots that a replica has for LoRA adapters. As in vLLM, a request without one is passed over."""

from collections import Counter

from rackcast.models.parallel.paths import HOST
from rackcast.models.serving.engine.decoding import Request
from rackcast.models.serving.engine.replica import Replica
from rackcast.models.serving.tiers.context import Context


class AdapterSlots:
    def __init__(self, context: Context, replica: Replica, adapters: list[int]) -> None:
        """`adapters` has that of every request."""
        self._context, self._replica, self._adapters = context, replica, adapters
        self._is_loaded: dict[int, bool] = {}  # those with a slot, least recently used first
        self._users = Counter[int]()
        self._awaiting_load: dict[int, list[Request]] = {}  # longest waiting first

    def enter(self, request: Request) -> None:
        """The request joins the replica's queue once its adapter is on the GPUs."""
        self._users[adapter := self._adapters[request.index]] += 1
        if self._is_loaded.get(adapter):
            self._replica.waiting.append(request)
        else:
            self._awaiting_load.setdefault(adapter, []).append(request)
            self._give_slots()

    def leave(self, request: Request) -> None:
        self._users[adapter := self._adapters[request.index]] -= 1
        self._is_loaded[adapter] = self._is_loaded.pop(adapter)
        if not self._users[adapter]:
            self._give_slots()

    def withdraw(self) -> list[Request]:
        """Give up the requests whose adapters have no slot."""
        slotless = [adapter for adapter in self._awaiting_load if adapter not in self._is_loaded]
        for adapter in slotless:
            del self._users[adapter]
        return [request for adapter in slotless for request in self._awaiting_load.pop(adapter)]

    def _give_slots(self) -> None:
        for adapter in (one for one in self._awaiting_load if one not in self._is_loaded):
            if len(self._is_loaded) == self._context.policy.max_adapters:
                unused = next((one for one in self._is_loaded if not self._users[one]), None)
                if unused is None:
                    return
                del self._is_loaded[unused]
            self._load(adapter)

    def _load(self, adapter: int) -> None:
        context, replica = self._context, self._replica
        self._is_loaded[adapter] = False
        context.log.counts["adapter_loads"] += 1

        def loaded() -> None:
            self._is_loaded[adapter] = True
            replica.waiting.extend(self._awaiting_load.pop(adapter))
            context.rounds.wake(replica.gpus)

        context.links.copy([(HOST, gpu, replica.deployment.adapter_bytes) for gpu in replica.gpus], loaded)
