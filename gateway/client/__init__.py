"""The async Python client of a gateway's /v1 routes. The names exported here are supported."""

from gateway.client.client import Client
from gateway.client.connection import GatewayError, Refused, Unreachable
from gateway.model.api import DelegateStatus, Page
from gateway.model.states import TaskState
from gateway.model.tasks import Attempt, Task
from gateway.model.usage import Usage

__all__ = [
    "Attempt",
    "Client",
    "DelegateStatus",
    "GatewayError",
    "Page",
    "Refused",
    "Task",
    "TaskState",
    "Unreachable",
    "Usage",
]
