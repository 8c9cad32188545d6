"""Each limit, just under and just over, in a gateway whose memory and processor time are capped."""

import asyncio
import importlib
import re
import resource
import sys
import time
from contextlib import AsyncExitStack
from dataclasses import asdict
from pathlib import Path
from types import SimpleNamespace

import pytest

from gateway.config.schema import Limits
from tests.support import limit_checks as check
from tests.support.agents import ScriptedAgent
from tests.support.delegate import FakeDelegate, result

DEFAULTS = asdict(Limits())
MEMORY_BYTES, PROCESSOR_SECS, CHECK_SECS = 768 * 2**20, 30, 60
SECS, MARGIN_SECS = 4, 1.3  # the margin is what a busy machine may lose


class Row:
    """The checks must pass at `under` and meet the limit at `over`. With no `value`, the default is tried."""

    def __init__(self, *checks, value=None, under=0, over=1, **other_limits):
        self.checks, self.value, self.offsets, self.other_limits = checks, value, (under, over), other_limits


class Wait(Row):
    def __init__(self, check, **other_limits):
        super().__init__(check, value=SECS, under=-MARGIN_SECS, over=MARGIN_SECS, **other_limits)


# A string names the test that covers both sides.
LIMITS = {
    "body_bytes": Row(check.body_with_a_length, check.body_in_chunks),
    "json_depth": Row(check.request_depth, check.reply_depth),
    "id_chars": Row(check.task_id, check.session_id),
    "agent_line_bytes": Row(check.agent_line),
    "output_bytes": Row(check.delegate_reply, check.agent_output),
    "context_bytes": Row(check.instructions),
    "diff_bytes": Row(check.patch),
    "delegation_depth": Row(check.hops),
    "session_ttl_max_secs": Row(check.proposed_ttl),
    "clock_skew_secs": Row(check.clock_ahead, check.clock_behind, under=-3, over=3),
    "agent_processes": Row(check.busy_agents, value=2),
    "agents_per_caller": Row(check.busy_agents, value=2),
    "bytes_in_flight": "load.test_memory.test_a_caller_past_its_share_gets_a_429_and_others_go_on",
    "queued_per_session": Row(check.queued_tasks, value=5),
    "tasks_per_caller": Row(check.unfinished_tasks, value=5),
    "requests_per_caller": Row(check.open_streams, value=5),
    "connections": Row(check.idle_connections, value=6),
    "retention_days": "core.upkeep.test_retention."
    "test_old_work_is_forgotten_but_nothing_unfinished_unmerged_or_in_conversation",
    "detached_secs": "core.runner.test_rejoining.test_a_keeper_that_nobody_attaches_to_ends_its_agent",
    "lease_secs": "core.cluster.test_cluster_faults.test_a_pause_costs_a_node_its_tasks_only_if_it_outlasts_the_lease",
    "workspaces_per_caller": Row(check.open_workspaces, value=2),
    "continuations": "doors.agent_tools.test_mcp.test_continue_as_goes_on_in_a_fresh_frame_and_cannot_do_so_for_ever",
    "drain_secs": Wait(check.task_at_shutdown),
    "cool_down_secs": Wait(check.rest_of_an_agent, retry_secs=0),
    "queue_secs": Wait(check.wait_in_the_queue),
    "card_secs": Wait(check.age_of_a_card),
    "question_secs": Wait(check.slow_person),
    "tool_wait_secs": Wait(check.slow_tool),
    "retry_secs": Wait(check.refusing_delegate),
    "cancel_secs": Wait(check.slow_cancel),
    "stall_secs": Wait(check.silent_agent),
    "client_secs": Wait(check.slow_client),
    "git_secs": Wait(check.slow_git),
    "command_secs": "workspaces.test_setup.test_a_setup_leaves_no_process_however_it_ends",
    "candidates": "core.runner.test_verifying.test_what_cannot_be_verified_is_refused_before_anything_runs",
    "repairs": "core.runner.test_verifying.test_what_cannot_be_verified_is_refused_before_anything_runs",
    "schema_secs": "core.runner.test_verifying.test_a_slow_schema_stalls_nobody",
    "task_secs": Wait(check.slow_task),
    "heartbeat_secs": Wait(check.silent_stream),
    "connect_secs": Wait(check.slow_handshake, retry_secs=0),
    "agent_start_secs": Wait(check.slow_agent_start, retry_secs=0),
}
WAITS = [name for name, row in LIMITS.items() if type(row) is Wait]
AT_DEFAULT = [name for name, row in LIMITS.items() if type(row) is Row and row.value is None]
LOWERED = [name for name, row in LIMITS.items() if type(row) is Row and row.value is not None]

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")


class Delegate(FakeDelegate):
    def __init__(self):
        super().__init__(skills=["relay"])
        self.card_reads = []

    async def _card(self, request):
        self.card_reads.append(time.monotonic())
        return await super()._card(request)

    def usual(self, message):
        answer = super().usual(message)
        return result(message, "done") if answer["type"] == "TASK_RESULT" else answer


@pytest.fixture
async def rig_for(launch, repo, tmp_path_factory):
    async def start(name=None):
        folder, delegate = tmp_path_factory.mktemp("rig"), await Delegate().start()
        stack.push_async_callback(delegate.stop)
        (ready_at := folder / "ready-at").write_text("0")
        starting = {"ON_INITIALIZE": f"sleep(max(0, float(open({str(ready_at)!r}).read()) - time.time()))"}
        delegates = {"agent": ScriptedAgent(folder).settings(starting, tools=["delegate"]), "ldp": delegate.settings()}
        limits = {name: LIMITS[name].value, **LIMITS[name].other_limits} if name else {}
        gateway = await launch(delegates=delegates, limits=limits, projects=repo.as_project)
        stack.push_async_callback(gateway.stop)
        resource.prlimit(gateway.process.pid, resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
        resource.prlimit(gateway.process.pid, resource.RLIMIT_CPU, (PROCESSOR_SECS, PROCESSOR_SECS))
        return SimpleNamespace(gateway=gateway, delegate=delegate, repo=repo, folder=folder, limit=limits.get(name))

    async with AsyncExitStack() as stack:
        yield start


async def try_both_sides(rig, name):
    row = LIMITS[name]
    for meets_limit in row.checks:
        async with asyncio.timeout(CHECK_SECS):
            met = [await meets_limit(rig, (row.value or DEFAULTS[name]) + offset) for offset in row.offsets]
        assert met == [False, True], f"{name}, by {meets_limit.__name__}"
        rig.delegate.on.clear()
    assert (await rig.gateway.get("/readyz")).status == 200


def test_the_table_has_every_limit_that_exists_or_is_documented():
    assert set(LIMITS) == set(DEFAULTS)
    page = (Path(__file__).parents[2] / "docs/configuration.md").read_text()
    documented = re.findall(r"(?m)^\| `(\w+)`", page.partition("## `[limits]`")[2].partition("\n## ")[0])
    assert set(LIMITS) == set(documented)
    for name, row in LIMITS.items():
        if isinstance(row, str):
            module, _, test = row.rpartition(".")
            assert hasattr(found := importlib.import_module(f"tests.{module}"), test), row
            assert name in Path(found.__file__).read_text(), row


@linux_only
@pytest.mark.slow
async def test_sizes_at_their_defaults(rig_for):
    rig = await rig_for()
    for name in AT_DEFAULT:
        await try_both_sides(rig, name)


@linux_only
@pytest.mark.parametrize("name", LOWERED)
async def test_counts(rig_for, name):
    await try_both_sides(await rig_for(name), name)


@linux_only
@pytest.mark.slow
async def test_waits(rig_for):
    """Side by side, as they mostly sleep."""
    trials = [asyncio.create_task(try_both_sides(await rig_for(name), name)) for name in WAITS]
    outcomes = await asyncio.gather(*trials, return_exceptions=True)
    assert {name: fault for name, fault in zip(WAITS, outcomes, strict=True) if fault} == {}
