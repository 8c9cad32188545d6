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


def before_git(gateway, pattern, script):
    """Have the gateway's git run a script before each command that matches. In it, `$git` is the real one."""
    (git := gateway.folder / "bin/git").unlink()
    git.write_text(f'#!/bin/sh\ngit={shutil.which("git")}\ncase "$*" in {pattern}) {script};; esac\nexec $git "$@"\n')
    git.chmod(0o755)


def kill_at(gateway, pattern, *, after):
    """Have the gateway's git kill it once, before or after the command that matches."""
    fuse, run = gateway.folder / "fuse", '$git "$@"' if after else ":"
    before_git(gateway, pattern, f"[ -s {fuse} ] && {{ : >{fuse}; {run}; kill -9 $PPID; exit 1; }}")
    fuse.write_text("lit")
