"""The README's commands and code, run as they are written, and the manual's links.

`.ci/run` runs the README's first two commands: the install, in `.ci/check-installs`, and the tests.
"""

import ast
import asyncio
import json
import re
import shlex
import signal
from pathlib import Path

import aiohttp

from tests.support.gateway import COMMAND, bare_environment
from tests.support.repository import Repository

ROOT = Path(__file__).parents[1]
USUAL_URL = "http://127.0.0.1:8090"


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", (ROOT / page).read_text())


async def run_python(source, url, **names):
    code = compile(source.replace(USUAL_URL, url), "<manual>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    if running := eval(code, names):
        await running
    return names


def put_on_path(path, agent):
    """The agent, in its network namespace, under the name that a user's would have."""
    variables = " ".join(f"{name}={shlex.quote(value)}" for name, value in agent["env"].items())
    path.write_text(f"#!/bin/sh\n{variables} exec {shlex.join(agent['command'])}\n")
    path.chmod(0o755)


async def test_a_new_user_can_follow_the_readme(tmp_path, independent_agent, capsys):
    env = bare_environment(tmp_path, LDP_GATEWAY_LISTEN="127.0.0.1:0")  # the usual port may be taken
    env["OPENAI_API_KEY"] = "dummy"
    env["PATH"] += f":{tmp_path}/.venv/bin"
    (tmp_path / ".venv/bin").mkdir(parents=True)
    (tmp_path / ".venv/bin/ldp-gateway").symlink_to(COMMAND)
    put_on_path(tmp_path / "bin/codex-acp", independent_agent("codex"))
    Repository(tmp_path).git("init", "-b", "master")
    Repository(tmp_path).write(".gitignore", "*\n").git("commit", "--allow-empty", "-m", "First")
    install, test, *lines = "".join(blocks("README.md", "sh")).splitlines()
    assert test in (ROOT / ".ci/run").read_text().splitlines()
    printed, daemon = {}, None
    try:
        for line in (install.rpartition(" && ")[2], *lines):
            verb = line.split()[1]
            process = await asyncio.create_subprocess_shell(
                f"exec {line}", stdin=-1, stdout=-1, stderr=-1, env=env, cwd=tmp_path
            )
            if verb == "serve":
                daemon = process
                while (entry := json.loads(await daemon.stderr.readline()))["event"] != "ready":
                    pass
                [url] = entry["urls"]
                continue
            out, err = await process.communicate(b"[[say typed into the chat]]\n")
            assert process.returncode == 0, (line, out, err)
            assert ("will not see" in err.decode()) == ("codex" in line and "--project" not in line)
            assert ("sessions close" in err.decode()) == ("--project" in line)
            printed.setdefault(verb, []).append(out.decode())

        assert printed.pop("send") == ["hello\n", *["no directive\n"] * 2]  # which is the fake model's haiku
        assert re.findall(r"(?m)^(\w+) +acp", printed.pop("delegates")[0]) == ["codex", "echo"]
        assert "typed into the chat" in printed.pop("chat")[0]
        page, _, code = printed.pop("console")[0].strip().partition("#code=")
        async with aiohttp.ClientSession(raise_for_status=True) as http:
            await http.get(page)
            assert (await (await http.post(f"{url}/v1/sign-in", json={"code": code})).json())["token"]
        assert "[delegates.codex]" in Path(printed.pop("init")[0].strip()).read_text()
        assert re.search(r"ok .*codex.*asking", printed.pop("check")[0])
        assert not printed, "say here what the README's new command must print"

        secret = next(tmp_path.rglob("local.secret")).read_text().strip()
        [with_the_sdk], [with_our_client, blocking] = blocks("README.md", "python"), blocks("docs/api.md", "python")
        assert (await run_python(with_the_sdk, url, secret=secret))["result"]["output"]["text"] == "hello"
        await run_python(with_our_client, url, token=secret)
        assert capsys.readouterr().out == "hello\n"
        await run_python(blocking, url, token=secret)
        assert "hello" in capsys.readouterr().out
    finally:
        if daemon and daemon.returncode is None:
            daemon.send_signal(signal.SIGTERM)
            await daemon.communicate()
    assert daemon.returncode == 0


def test_every_link_in_the_manual_leads_somewhere():
    def anchors(page):
        headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
        return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}

    pages, broken, linked = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")], [], set()
    for page in pages:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            linked.add(target := (page.parent / path).resolve() if path else page)
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []
    assert set(pages[1:]) <= linked
