"""Sessions on the project "app"."""

import shutil


async def open_session(gateway, who="alice", **fields):
    session = await gateway.post("/v1/sessions", {"project": "app", **fields}, who=who)
    assert session.status == 200, session
    return session, f"/v1/sessions/{session['id']}"


def writing(**files):
    """A prompt for the scripted agent. Each name gets `.txt`."""
    return "".join(f"open('{name}.txt', 'w').write({text!r}); " for name, text in files.items()) + "say('ok')"


async def turn(gateway, session, script="say('ok')", **fields):
    task = await gateway.run(script, session=session["id"], who=session["caller"], **fields)
    assert task["state"] == "completed", task
    return task


async def done(request):
    reply = await request
    assert reply.status == 200, reply
    return reply


def kill_at(gateway, pattern, *, after):
    """Have the gateway's git kill it once, before or after the command that matches."""
    git, real, fuse = gateway.folder / "bin/git", shutil.which("git"), gateway.folder / "fuse"
    git.unlink()
    run = f'{real} "$@"' if after else ":"
    blow = f"[ -s {fuse} ] && {{ : >{fuse}; {run}; kill -9 $PPID; exit 1; }}"
    git.write_text(f'#!/bin/sh\ncase "$*" in {pattern}) {blow};; esac\nexec {real} "$@"\n')
    git.chmod(0o755)
    fuse.write_text("lit")
