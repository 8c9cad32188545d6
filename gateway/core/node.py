"""What all the verbs and runs of one gateway share."""

from msgspec import Struct

from gateway.background import Background
from gateway.config.schema import Config, Limits
from gateway.core.access.quotas import Quotas
from gateway.core.access.tool_grants import ToolGrants
from gateway.core.cluster.peers import Peers
from gateway.core.cluster.remote_calls import RemoteCalls
from gateway.core.dispatch.router import Router
from gateway.core.feeds import Feeds
from gateway.core.runner.slots import Lanes
from gateway.core.verbs.reports import Reports
from gateway.core.workspaces import Workspaces
from gateway.store.engine.database import Database

STORE_RETRY_SECS = 0.25


class Node(Struct):
    holder: str  # new at each start and each lost lease, which is what fences out an earlier one
    database: Database
    config: Config
    limits: Limits
    background: Background
    feeds: Feeds
    workspaces: Workspaces
    grants: ToolGrants
    id: str
    router: Router
    quotas: Quotas
    lanes: Lanes
    reports: Reports
    peers: Peers
    remote_calls: RemoteCalls
