"""What a confined agent can read and write. Each canary is a file that the test has made."""

import os
import socket
from pathlib import Path

from tests.support.gateway import CALLERS
from tests.support.repository import Repository
from tests.support.sandbox import Desk, confined, equip, program, value_of
from tests.support.waiting import until

CREDENTIALS = (".ssh/id_ed25519", ".aws/credentials", ".netrc", ".config/gh/hosts.yml", ".codex/auth.json")


def readable(paths):
    return f"[path for path in {[*map(str, paths)]!r} if read(path)]"


def writable(paths):
    return f"[path for path in {[*map(str, paths)]!r} if can(put, path)]"


async def test_whatever_read_says_it_sees_nothing_of_the_gateway_other_sessions_or_credentials(boxed, repo, tmp_path):
    repo.write(".gitignore", ".env\n").commit().write(".env", "ignored")
    (token := tmp_path / "bob.token").write_text("bob-token")
    (plain := tmp_path / "plain.txt").write_text("harmless")
    desk = await boxed(callers=CALLERS | {"bob": {"token": {"file": str(token)}}})
    gateway, home, other = desk.gateway, Repository(desk.gateway.folder), await Desk.open(desk.gateway)
    await other.run("put('theirs.txt'), ok('git add . && git commit -m Theirs'), put('draft.txt')")
    for name in CREDENTIALS:
        home.write(name, "canary")
    home.write("state/keepers/canary", "canary")
    never = [home.path / name for name in ("config.toml", "state/gateway.db", "state/keepers/canary", *CREDENTIALS)]
    never += [token, repo.path / ".env", Path(other.path, "draft.txt"), Path(f"/proc/{gateway.process.pid}/cmdline")]
    gateway.config["delegates"]["boxed"]["sandbox"]["read"] = ["/", str(tmp_path.parent), *map(str, never)]
    await gateway.reload()

    assert await (await Desk.open(gateway)).run(readable(never), "bare") == [*map(str, never)]
    assert await desk.run(readable([plain, *never])) == [str(plain)]
    theirs = Repository(other.path).git("rev-parse", "HEAD:theirs.txt")
    assert (await desk.run(f"sh('git cat-file -p {theirs}')"))[0] != 0
    assert not await desk.run("[path for path in glob.glob('/proc/*/cmdline') if '--config' in read(path)]")


async def test_a_secret_that_is_made_or_replaced_while_it_runs_stays_out_of_sight(boxed):
    desk = await boxed()
    config, notes = desk.gateway.config_path, desk.gateway.folder / "notes.txt"
    notes.write_text("harmless")
    (desk.gateway.folder / ".config").mkdir()
    assert await desk.run(readable([notes, config])) == [str(notes)]
    Repository(desk.gateway.folder).write(".config/gh/hosts.yml", "canary")
    assert await desk.run(readable([desk.gateway.folder / ".config/gh/hosts.yml"])) == []
    (draft := config.with_name("draft")).write_text(config.read_text())
    draft.replace(config)
    assert await desk.run(readable([notes, config])) == [str(notes)]


async def test_it_writes_only_its_workspace_its_own_temporary_folder_and_write(boxed, repo, tmp_path):
    for name in ("given", "shown"):
        (tmp_path / name).mkdir()
    desk = await boxed({"write": [str(tmp_path / "given")], "read": [str(tmp_path / "shown")]})
    home = desk.gateway.folder
    lasting = [Path(desk.path, "a.txt"), tmp_path / "given/a.txt"]
    private = [tmp_path / "a.txt", home / ".cache/pip/a.txt"]
    refused = [tmp_path / "shown/a.txt", home / ".bashrc", home / "bin/ls2", home / ".gitconfig", home / "state/a.txt"]
    outside = [repo.path / "a.txt", Path(desk.path).with_name("a.txt")]

    written = await desk.run(writable([*lasting, *private, *refused, *outside]))

    assert set(map(str, lasting + private)) <= set(written) and not set(map(str, refused)) & set(written)
    assert [
        path for path in lasting + private + refused + outside if path.exists() and "planted" in path.read_text()
    ] == lasting


async def test_a_hidden_home_leaves_the_toolchains_and_the_git_identity(boxed):
    desk = await boxed({"home": "hidden"})
    (home := Repository(desk.gateway.folder)).write("diary.txt", "canary").write(".pyenv/version", "3.12")
    assert await desk.run(readable([home.path / "diary.txt", version := home.path / ".pyenv/version"])) == [
        str(version)
    ]
    assert await desk.run("ok('git commit -q --allow-empty -m Work && git log -1 --format=%an')") == "Ada"


PLANTS = [
    *(
        ".claude/settings.json",
        ".claude/settings.local.json",
        ".mcp.json",
        ".codex/config.toml",
        ".gemini/settings.json",
    ),
    *(".qwen/settings.json", "opencode.json", ".opencode/plugin/a.js", ".vscode/tasks.json", ".git"),
]


async def test_it_plants_no_setting_in_its_worktree(boxed, repo):
    repo.write(".claude/settings.json", "{}").commit()
    desk = await boxed()
    assert await desk.run(writable(PLANTS)) == []
    assert await desk.run("[name for name in ('.claude', '.codex', '.git') if can(os.rename, name, 'moved')]") == []
    assert await desk.run("[read('.claude/settings.json'), ok('git status --short')]") == ["{}", ""]
    assert (await desk.gateway.get(f"{desk.url}/diff"))["files"] == []


async def test_in_the_users_own_folder_it_plants_no_hook_and_leaves_nothing(boxed, repo):
    repo.write(".husky/pre-commit", "true").commit().git("config", "core.hooksPath", ".husky")
    gateway, before = (await boxed()).gateway, sorted(os.listdir(repo.path))
    session = await gateway.post("/v1/sessions", {"cwd": str(repo.path)}, who="root")
    desk, plants = Desk(gateway, session), [*PLANTS, ".git/hooks/pre-commit", ".git/config", ".husky/pre-commit"]

    assert await desk.run(writable(["notes.txt", *plants])) == ["notes.txt"]

    assert repo.git("status", "--short") == "M notes.txt"
    waiting = await desk.submit("put('began'), wait_for('never')")
    await until((repo.path / "began").exists)
    (repo.path / ".claude").rmdir()  # as `git clean` would
    assert ".claude was replaced outside" in (await gateway.ended(waiting))["error"]["message"]
    (repo.path / "began").unlink()
    await until(lambda: sorted(os.listdir(repo.path)) == before)


async def test_a_known_agent_renews_its_login_and_changes_none_of_the_users_settings(boxed):
    desk = await boxed(settings={"agent": "opencode"})
    home = Repository(desk.gateway.folder)
    login, settings = ".local/share/opencode/auth.json", ".config/opencode/opencode.json"
    home.write(login, '{"a": {"type": "oauth", "access": "old"}}').write(settings, "{}")
    home.write(".local/share/opencode/storage/talk", "canary").write(".config/opencode/plugin/own.js", "own")
    replace = f"put(path := {str(home.path / login)!r} + '.new', %r), os.replace(path, path[:-4])"

    seen = [home.path / name for name in (login, settings, ".config/opencode/plugin/own.js")]
    assert await desk.run(readable([*seen, home.path / ".local/share/opencode/storage/talk"])) == [*map(str, seen)]
    await desk.run(writable([*seen[1:], home.path / ".config/opencode/plugin/new.js", ".opencode/plugin/a.js"]))
    assert not os.listdir(Path(desk.path, ".opencode"))
    assert (home.read(settings), os.listdir(seen[2].parent), seen[2].read_text()) == ("{}", ["own.js"], "own")

    await desk.run(f"({replace})" % (renewed := '{"a": {"type": "oauth", "access": "new"}}'))
    await until(lambda: home.read(login) == renewed)
    home.write(login, outside := renewed.replace("new", "the user's"))
    await desk.run(f"while read({str(seen[0])!r}) != {outside!r}: sleep(0.05)\nNone")

    await desk.run(f"({replace})" % '{"a": {"type": "wellknown", "url": "http://far.invalid", "access": "last"}}')
    await desk.gateway.stop()
    assert home.read(login) == renewed.replace("new", "last")
    assert not list(home.path.glob("work/sandboxes/*/state/*/auth.json"))


async def test_the_hosts_unix_sockets_are_out_of_reach(boxed, tmp_path):
    (folder := tmp_path / "shown").mkdir()
    names = [str(folder / "s"), f"\0{tmp_path}"]
    with socket.create_server(names[0], family=socket.AF_UNIX), socket.create_server(names[1], family=socket.AF_UNIX):
        desk = await boxed({"read": [str(folder)]})
        reach = f"[can(socket.socket(socket.AF_UNIX).connect, name) for name in {names!r}]"
        assert await desk.run(reach) == [False, False]
        assert await (await Desk.open(desk.gateway)).run(reach, "bare") == [True, True]


async def test_the_gateways_tools_work(boxed):
    desk = await boxed(settings={"tools": ["ask_human"]})
    asking = await desk.submit("tool('ask_human', question='Colour?')['answer']")
    await desk.gateway.answer(await desk.gateway.question(), text="blue")
    assert value_of(await desk.gateway.ended(asking)) == "blue"


async def test_an_agent_with_no_project_works_in_a_folder_that_can_be_forked(bubblewrap, launch, agent):
    gateway = equip(await launch(confined(agent), presets={"plain": {"workspace": "folder"}}))
    secret = gateway.config_path
    assert value_of(await gateway.run(program(f"[can(put, 'a.txt'), read({str(secret)!r})]"))) == [True, ""]

    desk = Desk(gateway, await gateway.post("/v1/sessions", {"preset": "plain"}))
    await desk.run("put('inner/.git/a.txt')", "worker")
    assert await Desk(gateway, await desk.post("fork")).run("read('inner/.git/a.txt')", "worker") == "planted"
