"""A day's work with real Codex, on the command line, by the commands that it prints."""

import re
import shlex

from tests.cli.test_cli import against
from tests.support.gateway import run_command
from tests.support.repository import add_tools


async def test_work_revert_update_through_a_conflict_and_push(launch, independent_agent, repo):
    repo.with_submodule()
    repo.write(".gitignore", ".env\nbuilt\n").write(".worktreeinclude", ".env\n").write(".env", "KEY=1\n")
    repo.write(".ldp-gateway.toml", 'setup = "cat .env lib/lib.txt >built"').commit()
    remote, gateway = repo.with_remote(), await launch(independent_agent("codex", permissions="allow"))
    add_tools(gateway.folder)

    async def run(*words):
        status, out, said = await run_command(*words, cwd=repo.path, **against(gateway, "root"))
        assert status == 0, (out, said)
        return out, said

    def advised(said, label):
        return shlex.split(re.search(rf"(?m){label}: +ldp-gateway (.*)", said)[1])

    await run("send", "work", "[[shell cp built README.md]]", "--project", ".", "--no-wait")
    question = await gateway.question()
    await run("questions", "answer", question["id"], "allow")
    id = question["session"]
    _, said = await run("send", "work", "[[shell echo wrong >README.md; rm notes.txt]]", "--session", id)
    assert re.search(r"modified +README.md \(\+1 -1\)\n +deleted +notes.txt", said)
    await run("sessions", "revert", id)
    assert "+KEY=1\n+library\n" in (await run(*advised(said, "review")))[0]

    repo.write("README.md", "the user's\n").commit()
    assert "conflicts in: README.md" in (await run("sessions", "update", id))[1]
    _, said = await run("send", "work", "[[shell sed -i '/^[<=>]/d' README.md]]", "--session", id)
    await run(*advised(said, "push"))
    assert remote.git("show", f"session/{id}:README.md") == "KEY=1\nlibrary\nthe user's"
    assert remote.git("diff", "--name-only", "main", f"session/{id}") == "README.md"
    await run(*advised(said, "merge"))
    assert (await run("prune"))[1] == "nothing is left lying\n"


async def test_fail_repair_pass_and_merge(launch, independent_agent, repo):
    """The fake model obeys the last directive that it is sent, and the check's output has one."""
    check = "[ -e fixed.txt ] || { printf '[%s\\n' '[shell touch fixed.txt]]'; exit 1; }"
    projects = {"app": {"path": str(repo.path), "checks": {"test": check}, "require_checks": True}}
    gateway = await launch(independent_agent("codex", permissions="allow"), projects=projects)
    send = ("send", "work", "[[shell touch first.txt]]", "--project", "app", "--repairs", "1")
    status, _, said = await run_command(*send, **against(gateway))
    assert status == 0, said
    assert re.search(r"(?s)check test exited with status 1.*repair 1.*check test passed", said)
    merge = shlex.split(re.search(r"merge: +ldp-gateway (.*)", said)[1])
    assert (await run_command(*merge, **against(gateway)))[0] == 0
    assert repo.git("show", "--name-only", "--format=").split() == ["first.txt", "fixed.txt"]
