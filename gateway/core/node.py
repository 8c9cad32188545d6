"""What all the verbs and runs of one gateway share."""

from msgspec import Struct

from gateway.background import Background
from gateway.config.schema import Config, Limits
from gateway.core.allowances import Allowances
from gateway.core.errands import Errands
from gateway.core.feeds import Feeds
from gateway.core.grants import Grants
from gateway.core.peers import Peers
from gateway.core.reports import Reports
from gateway.core.router import Router
from gateway.core.seat import Lanes
from gateway.core.workspaces import Workspaces
from gateway.store.database import Database

STORE_RETRY_SECS = 0.25


class Node(Struct):
    holder: str  # new at each start and each lost lease, which is what fences out an earlier one
    database: Database
    config: Config
    limits: Limits
    background: Background
    feeds: Feeds
    workspaces: Workspaces
    grants: Grants
    id: str
    router: Router
    allowances: Allowances
    lanes: Lanes
    reports: Reports
    peers: Peers
    errands: Errands
