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

from gateway.processes.sandbox.confine import why_impossible
from tests.conftest import skip_for
from tests.support import a2a_peers, real_agents
from tests.support.gateway import COMMAND, bare_environment, free_port
from tests.support.repository import Repository
from tests.support.terminal import Terminal

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# These need root, a browser or another release, which their own tests have, or tell of nothing to do.
WITHOUT_EXAMPLE = {"console", "performance", "security", "service", "untested", "upgrading"}
TOOLS = ["cat", "curl", "grep", "mkdir", "openssl", "sh"]
SERVE = ("console", "$ ldp-gateway serve\n")
USUAL_ADDRESS = {"LDP_GATEWAY_LISTEN": "127.0.0.1:8090"}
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


class User:
    """One who has installed the gateway, and has a repository in ~/app."""

    def __init__(self, home, has_codex, **variables):
        self.home, self._ids = home, {}
        self._ports = defaultdict(free_port)  # the usual ones may be taken
        env = bare_environment(home, **{name: self._with_ports(value) for name, value in variables.items()})
        for name, path in {"ldp-gateway": COMMAND, **{tool: shutil.which(tool) for tool in TOOLS}}.items():
            (home / "bin" / name).symlink_to(path)
        put_on_path(home, "python", [sys.executable])
        put_on_path(home, "acpx", [a2a_peers.NODE, a2a_peers.PEERS / "node_modules/acpx/dist/cli.js"])
        if has_codex:
            codex = real_agents.real_agent("codex", home / "agent-home")
            put_on_path(home, "codex-acp", codex["command"], codex["env"])
            env["OPENAI_API_KEY"] = "dummy"
        app = Repository.new(home / "app").write("README.md", "Read teh manual.\n")
        # The fake model does what this file says, whatever the prompt.
        app.write("AGENTS.md", "[[shell sed -i s/teh/the/ README.md]]\n").commit("Add a manual")
        self.terminal = Terminal(app.path, env)

    def follow(self, examples):
        for language, text in examples:
            if language != "console":
                Repository(self.home).write(text.split()[1].removeprefix("~/"), self._with_ports(text))
                continue
            for command, expected in steps(self._with_ports(text)):
                typed = ID.sub(lambda name: self._ids[name[0]], command)
                if typed == "ldp-gateway serve":  # which a user gives a terminal of its own
                    typed += " 2>~/gateway.log &"
                self._ids |= ids_in(self.terminal.type(typed), expected)
        assert [log.name for log in self.home.rglob("*.log") if '"level":"error"' in log.read_text()] == []

    def _with_ports(self, text):
        return re.sub(r"\b809\d\b", lambda port: str(self._ports[port[0]]), text)


@pytest.fixture(scope="module")
def user_with_no_config(tmp_path_factory):
    """The pages that set nothing up share one gateway, which saves a start for each."""
    user = User(tmp_path_factory.mktemp("home"), has_codex=True, **USUAL_ADDRESS)
    with user.terminal:
        user.follow([SERVE])
        yield user


@pytest.mark.slow
@pytest.mark.parametrize("page", [one for one in PAGES if "```console" in one.read_text()], ids=lambda one: one.stem)
def test_the_examples_do_what_the_page_shows(page, tmp_path, request):
    examples = [block for block in blocks(page) if block[0] == "console" or re.match(r"# ~/\S+\n", block[1])]
    text = "".join(text for _, text in examples)
    skip_for(("codex" in text and real_agents.why_unavailable()) or ("acpx" in text and a2a_peers.why_unavailable()))
    if is_confined := "sandbox = true" in text:
        skip_for(why_impossible())
    if "ldp-gateway serve" not in text:
        if "config.toml" not in text:
            return request.getfixturevalue("user_with_no_config").follow(examples)
        examples.insert([language for language, _ in examples].index("console"), SERVE)
    variables = {} if "listen =" in text else dict(USUAL_ADDRESS)
    if "LDP_DATABASE" in text:
        variables["LDP_DATABASE"] = request.getfixturevalue("database_url")
    user = User(tmp_path, "codex" in text, **variables)
    if is_confined:
        (tmp_path / "bin/bwrap").symlink_to(shutil.which("bwrap"))
    with user.terminal:
        return user.follow(examples)


def test_each_page_has_an_example_that_is_run():
    assert {page.stem for page in PAGES if "```console" not in page.read_text()} <= WITHOUT_EXAMPLE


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
