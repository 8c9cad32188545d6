"""`ldp-gateway nodes`."""

from gateway.cli.command import Console
from gateway.cli.terminal import local_time, note, print_table, safe


async def nodes(console: Console) -> None:
    """List the gateways that share the store, with their unfinished tasks, or remove one."""
    found = await console.client.nodes()
    if not console.printed_json({"items": found, "next": None}):
        rows = [
            (n.name, n.state, n.version, *map(local_time, (n.started_at, n.seen_at)), n.tasks, ", ".join(n.delegates))
            for n in found
        ]
        print_table(("NAME", "STATE", "VERSION", "STARTED", "SEEN", "TASKS", "DELEGATES"), rows, "no nodes")
        for node in found:
            if callers := ", ".join(node.differing_callers):
                note(f"warning: these callers differ on node {node.name}: {callers}; give all nodes the same [callers]")


async def remove(console: Console, name: str) -> None:
    """Forget a node that will not come back. The sessions whose workspaces it had are closed, and their tasks fail."""
    removal = await console.client.remove_node(name)
    if not console.printed_json(removal):
        closed = removal.closed_sessions
        print(safe(f"removed {removal.name}; sessions closed: {len(closed)}, tasks stopped: {removal.stopped_tasks}"))
        for session in closed:
            print(safe(f"{session}: {(await console.client.session(session)).kept_folder}"))
        if closed:
            note("those folders stay on that node's disk")


VERBS = (remove,)
