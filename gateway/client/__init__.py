"""The Python client of a gateway's /v1 routes, async and blocking. The names exported here are supported."""

from gateway.client.blocking import SyncClient
from gateway.client.client import Client
from gateway.client.connection import GatewayError, Refused, Unreachable
from gateway.model.api import CallerInfo, DelegateStatus, Page, PresetInfo, Proposals, SignInLink, Steered
from gateway.model.attachments import Attachment, NewAttachment
from gateway.model.checks import Candidates, Check, Verify
from gateway.model.events import Event
from gateway.model.history import Message
from gateway.model.inbox import EndedTask, Inbox
from gateway.model.options import AgentOption
from gateway.model.questions import Answer, Approval, Question
from gateway.model.reports import Activity, AuditEntry, BudgetStatus, NodeRemoval, NodeStatus
from gateway.model.sessions import Said, Session
from gateway.model.states import QuestionState, SessionState, TaskState
from gateway.model.tasks import Attempt, Task
from gateway.model.usage import Usage, UsageTotals
from gateway.model.workspaces import Artifact, Diff, Leftover, Proposal, Pushed, Workspace

__all__ = [
    "Activity",
    "AgentOption",
    "Answer",
    "Approval",
    "Artifact",
    "Attachment",
    "Attempt",
    "AuditEntry",
    "BudgetStatus",
    "CallerInfo",
    "Candidates",
    "Check",
    "Client",
    "DelegateStatus",
    "Diff",
    "EndedTask",
    "Event",
    "GatewayError",
    "Inbox",
    "Leftover",
    "Message",
    "NewAttachment",
    "NodeRemoval",
    "NodeStatus",
    "Page",
    "PresetInfo",
    "Proposal",
    "Proposals",
    "Pushed",
    "Question",
    "QuestionState",
    "Refused",
    "Said",
    "Session",
    "SessionState",
    "SignInLink",
    "Steered",
    "SyncClient",
    "Task",
    "TaskState",
    "Unreachable",
    "Usage",
    "UsageTotals",
    "Verify",
    "Workspace",
]
