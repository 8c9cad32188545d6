"""The manual's examples, typed into a terminal as they are written, and its links.

A page's `console` blocks are run in order, in the repository ~/app of a new user. Each command must succeed and print
the lines below it, in that order, where `...` is any text. SESSION and TASK stand for the ids that were last printed in
their places. A block that starts with a path in a comment is saved there. A gateway is started for each page that
does not start its own. `sh` blocks are not run here: `.ci/run` has the README's, and `scripts/test-systemd` the units'.
"""

import re
import shlex
import shutil
import sys
from collections import defaultdict
from pathlib import Path

import pytest

from tests.support.gateway import COMMAND, bare_environment, free_port
from tests.support.repository import Repository
from tests.support.terminal import Terminal

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TRIED_ELSEWHERE = {
    "console": "tests/console",
    "performance": "benchmarks",
    "sandbox": "tests",
    "security": "tests",
    "service": "scripts/test-systemd",
    "untested": "nothing",
    "upgrading": "tests",
}
TOOLS = ["cat", "cp", "curl", "grep", "ls", "mkdir", "openssl", "sed", "sh"]
ID = re.compile(r"\b(SESSION|TASK)\b")


def blocks(page):
    return re.findall(r"(?ms)^```(\w+)\n(.*?)^```", page.read_text())


def steps(block):
    """Each command, with its continued lines, and what it prints."""
    found = re.findall(r"(?ms)^\$ (.*?(?<!\\))\n(.*?)(?=^\$ |\Z)", block)
    return [(command, printed.splitlines()) for command, printed in found]


def ids_in(shown, expected):
    """Fails unless the lines were shown."""
    lines, ids = (" ".join(line.split()) for line in shown.splitlines()), {}
    for line in (one for one in expected if one.strip() not in ("", "...")):
        pattern = ID.sub(r"(?P<\1>[\\w-]+)", ".*".join(map(re.escape, " ".join(line.split()).split("..."))))
        found = next(filter(None, (re.fullmatch(pattern, one) for one in lines)), None)
        assert found, f"{line!r} is not in:\n{shown}"
        ids |= found.groupdict()
    return ids


def put_on_path(home, name, command, env=None):
    variables = " ".join(f"{key}={shlex.quote(value)}" for key, value in (env or {}).items())
    (program := home / "bin" / name).write_text(f'#!/bin/sh\n{variables} exec {shlex.join(map(str, command))} "$@"\n')
    program.chmod(0o755)


def new_user(home, examples, request):
    """The environment of one who has installed the gateway, and whatever else these examples use."""
    env = bare_environment(home)
    for name, path in {"ldp-gateway": COMMAND, **{tool: shutil.which(tool) for tool in TOOLS}}.items():
        (home / "bin" / name).symlink_to(path)
    put_on_path(home, "python", [sys.executable])
    # The fake model does what AGENTS.md says, whatever the prompt.
    app = Repository.new(home / "app").write("README.md", "Read teh manual.\n")
    app.write("AGENTS.md", "[[shell sed -i s/teh/the/ README.md]]\n").commit("Add a manual")
    if "codex" in examples:
        put_on_path(
            home, "codex-acp", *map(request.getfixturevalue("independent_agent")("codex").get, ("command", "env"))
        )
        env["OPENAI_API_KEY"] = "dummy"
    if "acpx" in examples:
        peers = request.getfixturevalue("peers")
        put_on_path(home, "acpx", [peers.NODE, peers.PEERS / "node_modules/acpx/dist/cli.js"])
    if "LDP_DATABASE" in examples:
        env["LDP_DATABASE"] = request.getfixturevalue("database_url")
    return env


@pytest.mark.slow
@pytest.mark.parametrize("page", [one for one in PAGES if "```console" in one.read_text()], ids=lambda one: one.stem)
def test_the_examples_do_what_the_page_shows(page, tmp_path, request):
    ports = defaultdict(free_port)  # the usual ones may be taken
    run = [
        (language, re.sub(r"\b809\d\b", lambda port: str(ports[port[0]]), text))
        for language, text in blocks(page)
        if language == "console" or re.match(r"# ~/\S+\n", text)
    ]
    examples, ids = "".join(text for _, text in run), {}
    env = new_user(tmp_path, examples, request)
    if "listen =" not in examples:
        env["LDP_GATEWAY_LISTEN"] = f"127.0.0.1:{ports['8090']}"
    to_start = [] if "ldp-gateway serve" in examples else [("ldp-gateway serve", [])]
    with Terminal(tmp_path / "app", env) as terminal:
        for language, text in run:
            if language != "console":
                Repository(tmp_path).write(text.split()[1].removeprefix("~/"), text)
                continue
            for command, expected in [*to_start, *steps(text)]:
                typed = ID.sub(lambda name: ids[name[0]], command)
                if typed == "ldp-gateway serve":  # which a user gives a terminal of its own
                    typed += " 2>~/gateway.log &"
                ids.update(ids_in(terminal.type(typed), expected))
            to_start = []
    assert [log.name for log in tmp_path.rglob("*.log") if '"level":"error"' in log.read_text()] == []


def test_the_readmes_way_to_run_the_tests_is_that_of_ci():
    assert ("sh", "scripts/test\n") in blocks(PAGES[0])
    assert "scripts/test" in (ROOT / ".ci/run").read_text().splitlines()


def test_every_link_in_the_manual_leads_somewhere():
    def anchors(page):
        headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
        return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}

    broken, linked = [], set()
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            linked.add(target := (page.parent / path).resolve() if path else page)
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []
    assert set(PAGES[1:]) <= linked
