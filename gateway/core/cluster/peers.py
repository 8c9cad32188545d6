"""Which nodes share the store, and what each has. On SQLite there are none, and everything is here."""

import random
import time

from gateway.config.schema import Caller, Config
from gateway.model.codes import Code, Refusal
from gateway.model.nodes import Peer


class Peers:
    def __init__(self, config: Config, name: str | None) -> None:
        self.name = name  # this node's, unless it is alone
        self.by_name: dict[str, Peer] = {}  # this one too, as of the last heartbeat
        self._config = config

    def update(self, found: list[Peer]) -> None:
        self.by_name = {peer.name: peer for peer in found}

    @property
    def others(self) -> list[Peer]:
        """The other nodes, except those that have been away for longer than limits.queue_secs."""
        oldest = time.time() - self._config.limits.queue_secs
        return [one for one in self.by_name.values() if one.name != self.name and (one.holder or one.seen_at > oldest)]

    def is_here(self, node: str | None) -> bool:
        return self.name is None or node in (None, self.name)

    def is_up(self, node: str | None) -> bool:
        return self.is_here(node) or self.holder_of(node) is not None

    def holder_of(self, node: str | None) -> str | None:
        peer = self.by_name.get(node or "")
        return peer.holder if peer else None

    @property
    def projects(self) -> list[str]:
        here = [project.name for project in self._config.projects]
        return list(dict.fromkeys([*here, *(name for peer in self.others for name in peer.record.projects)]))

    def projects_of(self, caller: Caller) -> list[str]:
        return [name for name in self.projects if caller.operator or name in caller.projects]

    def lacks(self, node: str | None, delegate: str) -> bool:
        """Whether a node is known not to have a delegate."""
        peer = self.by_name.get(node or "")
        return peer is not None and not peer.offers(delegate)

    def others_with(self, delegate: str, workspace_node: str | None) -> list[str]:
        """The other nodes that could run a task, be they up or away."""
        if workspace_node is None:
            return [peer.name for peer in self.others if peer.offers(delegate)]
        return [] if self.is_here(workspace_node) or self.lacks(workspace_node, delegate) else [workspace_node]

    def host_for(self, project: str | None, delegate: str | None) -> str | None:
        """Where a new workspace should be: here if possible, and best where an agent can work in it."""
        if self.name is None:
            return None
        able = [
            peer
            for peer in self.by_name.values()
            if (project is None or project in peer.record.projects) and (delegate is None or peer.offers(delegate))
        ]
        if not able:
            wanted = [f"the {kind} {name}" for kind, name in (("project", project), ("delegate", delegate)) if name]
            raise Refusal(Code.NO_DELEGATE, f"no node has {' and '.join(wanted)}")

        def fitness(peer: Peer) -> tuple[float, ...]:
            has_agent = any(offer.traits.uses_workspace for offer in peer.record.delegates)
            return bool(peer.holder), has_agent, not peer.record.draining, peer.name == self.name, random.random()

        return max(able, key=fitness).name
