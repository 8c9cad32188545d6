"""`ldp-gateway prune`."""

from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Annotated

import typer

from gateway.cli.command import Console
from gateway.cli.terminal import BAD_USAGE, WORK_FAILED, fail, local_time, note, print_table

if TYPE_CHECKING:
    from gateway.client import Leftover


async def prune(
    console: Console,
    names: Annotated[list[str] | None, typer.Argument(help="Only these, or these sessions'. Default: all.")] = None,
    remove: Annotated[bool, typer.Option("--remove", help="Remove them, for good.")] = False,
    older_than: Annotated[
        float | None, typer.Option(min=0, max=36_500, metavar="DAYS", help="Only those unchanged for so long.")
    ] = None,
) -> None:
    """List kept folders, recovery refs and orphaned worktrees with their sizes, or remove them."""
    left = await console.client.leftovers()
    found = [one for one in left if not names or _names_of(one).intersection(names)]
    if unknown := sorted(set(names or ()).difference(*map(_names_of, found))):
        fail(f"no leftover has this name: {', '.join(unknown)}; `ldp-gateway prune` lists them", BAD_USAGE)
    if older_than is not None:
        cutoff = datetime.now(UTC) - timedelta(days=older_than)
        found = [one for one in found if one.modified_at is None or one.modified_at <= cutoff]
    if foreign := [one.name for one in found if one.foreign and not names]:
        note(f"another gateway may be using these, so they are removed only by name: {', '.join(foreign)}", dim=False)
        found = [one for one in found if not (remove and one.foreign)]
    if remove and found:
        found = await console.client.remove_leftovers([one.name for one in found])
    stuck = [one for one in found if one.problem]
    if not console.printed_json({"items": found, "next": None}):
        rows = [
            (
                one.kind,
                _size(one.bytes),
                one.modified_at and local_time(one.modified_at),
                one.session,
                one.name,
                one.repository,
                one.node,
            )
            for one in found
        ]
        header = ("KIND", "SIZE", "MODIFIED", "SESSION", "NAME", "REPOSITORY", "NODE")
        width = len(header) - (not any(one.node for one in found))
        print_table(
            header[:width],
            [row[:width] for row in rows],
            "none of the leftovers was chosen" if left else "nothing is left lying",
        )
        if found:
            size = _size(sum(one.bytes or 0 for one in found if not one.problem))
            note(
                f"removed {len(found) - len(stuck)}, with {size}"
                if remove
                else f"{size} in all; add --remove to remove them"
            )
    if stuck:
        fail("not all is gone:" + "".join(f"\n{one.name}: {one.problem}" for one in stuck), WORK_FAILED)


def _names_of(leftover: "Leftover") -> set[str | None]:
    return {leftover.name, leftover.name.rpartition("/")[2], leftover.session}


def _size(count: int | None) -> str | None:
    if count is None:
        return None
    power = min(3, max(0, count.bit_length() - 1) // 10)
    return f"{count / 1024**power:.{min(power, 1)}f} {('B', 'KiB', 'MiB', 'GiB')[power]}"
