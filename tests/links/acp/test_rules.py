"""The rule matcher."""

import os
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.config.schema import Rule
from gateway.links.acp.rules import first_match


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    (folder := tmp_path_factory.mktemp("rules") / "work/src").mkdir(parents=True)
    (folder / "out").symlink_to(folder.parents[1])
    (folder / "in").symlink_to(folder)
    return str(folder.parent)


def matches(decision, pattern, root, kind="execute", **call):
    return first_match([Rule(decision=decision, kind=kind, match=pattern)], {"kind": kind, **call}, root) is not None


COMMANDS = [
    ("npm test*", "npm test", True),
    ("npm test*", "  npm   test -- --grep 'a (b)' src/a.js --out=src/in/x", True),
    ("npm test*", ["bash", "-lc", "npm test"], True),
    ("npm test*", ["npm", "test", "a b"], True),
    ("/usr/bin/make *", "/usr/bin/make all", True),
    ("npm test", "npm test -u", False),
    ("npm test*", "X=1 npm test", False),
    ("git status*", "git\xa0status/run", False),
    ("git diff*", "git diff --output=.git/config", False),
    ("npm test*", ["./bash", "-c", "npm test"], False),
    *[("npm test*", f"npm test{more}", False) for more in ("; rm a", " && a", " | a", " &", "\nrm a", " > a", " 2>&1")],
    *[("npm test*", f"npm test {more}", False) for more in ("$(a)", "`a`", '"$A"', "<(a)", "{a,/b}", "'open", "a\\ b")],
    *[
        ("cat *", f"cat {path}", False)
        for path in ("/etc/passwd", "../a", "~/a", "src/out/a", "src/o*", ".*/a", "'..'/a")
    ],
    *[("cc *", f"cc {option}", False) for option in ("--out=/a", "-o/a", "-o../a", "@../a", "-Wl,/a", "-xvf/a")],
]


@pytest.mark.parametrize(("pattern", "command", "allowed"), COMMANDS)
def test_commands(root, pattern, command, allowed):
    assert matches("allow", pattern, root, input={"command": command}) is allowed


def test_a_command_must_be_known_and_run_inside(root):
    assert not matches("allow", "*", root, title="npm test")
    assert not matches("allow", "*", None, input={"command": "npm test"})
    assert not matches("allow", "*", root, input={"command": "npm test", "cwd": "/"})
    assert matches("allow", "*", root, input={"command": "cat ../a", "cwd": f"{root}/src"})


@pytest.mark.parametrize(
    ("pattern", "paths", "allowed", "denied"),
    [
        ("src/*", ["src/a/b.py"], True, True),
        ("src/**/*.py", ["{root}/src/a.py"], True, True),
        ("src/*", ["src/a", "docs/b"], False, True),
        ("src/*", ["src/../b"], False, False),
        ("src/*", ["src/out/a"], False, True),
        ("*", ["../a"], False, True),
        ("*", [".git/hooks/pre-commit"], False, True),
        ("*", ["a\0b"], False, True),
        ("*", [], False, False),
        ("/etc/*", ["/etc/passwd"], False, True),
    ],
)
def test_paths(root, pattern, paths, allowed, denied):
    locations = [{"path": path.format(root=root)} for path in paths]
    assert [matches(one, pattern, root, "edit", locations=locations) for one in ("allow", "deny")] == [allowed, denied]


@pytest.mark.parametrize(
    "command", ["rm -r a", "a && rm b", "a $(rm b)", "sudo /bin/rm a", "X=1 'rm' a", "sh -c 'rm a'"]
)
def test_a_denying_pattern_finds_its_command_within_a_line(root, command):
    assert matches("deny", "rm *", root, input={"command": command})
    assert not matches("deny", "rm *", root, input={"command": command.replace("rm", "form")})


@pytest.mark.parametrize(
    ("kind", "pattern", "input", "allowed"),
    [
        ("fetch", "https://*.example.test/*", {"url": "https://docs.example.test/a"}, True),
        ("fetch", "https://*.example.test/*", {"url": "https://other.test/.example.test/a"}, False),
        ("fetch", "https://*.example.test/*", {"url": "https://other.test\\.example.test/a"}, False),
        ("fetch", "https://example.test*", {"url": "https://example.test@other.test/"}, False),
        ("search", "src*", {"path": "src", "pattern": "*.py"}, True),
        ("search", "src*", {"path": "src", "pattern": "/etc/*"}, False),
    ],
)
def test_urls_and_searches(root, kind, pattern, input, allowed):
    assert matches("allow", pattern, root, kind, input=input) is allowed


def test_a_pattern_for_paths_allows_no_command(root):
    call = {"kind": "execute", "input": {"command": "rm -r src a.md"}}
    assert first_match([Rule(decision="allow", match="*.md")], call, root) is None


def test_the_first_rule_that_matches_decides(root):
    rules = [Rule(decision="ask", match="git push*"), Rule(decision="allow", match="git *"), Rule(decision="deny")]
    calls = [{"kind": "execute", "input": {"command": one}} for one in ("git push", "git log", "git log; a")]
    assert [first_match(rules, call, root)[0] for call in calls] == [1, 2, 3]


PIECES = st.sampled_from([*" '\";&|<>()`${}\\\n#~*=!", "a", "mark", "..", "/", "src", "out", "-x"])


@given(st.lists(PIECES, max_size=8).map("".join))
def test_a_shell_runs_an_allowed_line_as_one_command_on_paths_inside(root, rest):
    """The shell itself is the judge."""
    if matches("allow", "show *", root, input={"command": (line := f"show a {rest}")}):
        script = f"show() {{ printf '%s\\0' once \"$@\"; }}; mark() {{ printf 'once\\0'; }}\n{line}"
        before = os.listdir(root)
        ran = subprocess.run(["/bin/bash", "-c", script], cwd=root, capture_output=True, text=True, env={"HOME": "/"})
        words = ran.stdout.split("\0")[:-1]
        assert (words.count("once"), ran.stderr, os.listdir(root)) == (1, "", before)
        assert all(f"{os.path.realpath(os.path.join(root, word))}/".startswith(f"{root}/") for word in words)


@given(st.text(max_size=6), st.sampled_from([";", "&", "|", "\n", "`", "$(", ">", "<"]), st.text(max_size=6))
def test_no_pattern_allows_a_line_that_chains_substitutes_or_redirects(root, before, operator, after):
    line = f"a{before}{operator}{after}b"
    assert not any(matches("allow", pattern, root, input={"command": line}) for pattern in ("*", line))


@given(
    st.lists(st.sampled_from(["src", "..", ".", "out", "in", "a", "", "work"]), min_size=1, max_size=6).map("/".join)
)
def test_an_allowed_path_is_inside(root, path):
    is_inside = f"{os.path.realpath(os.path.join(root, path))}/".startswith(f"{root}/")
    assert matches("allow", "*", root, "edit", input={"file_path": path}) is bool(path and is_inside)
