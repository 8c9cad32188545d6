import os

from tests.cli.test_cli import against
from tests.support.gateway import run_command
from tests.support.sessions import open_session


async def test_a_moved_file_is_a_rename(studio, repo):
    lines = [f"line {number}\n" for number in range(200)]
    repo.write("old.txt", "".join(lines)).commit()
    session, path = await open_session(studio)
    (repo.of(session).write("new.txt", "".join(["changed\n", *lines[1:]])).path / "old.txt").unlink()
    for query in ("", "?file=new.txt", "?file=old.txt"):
        diff = await studio.get(f"{path}/diff{query}")
        assert diff["renames"] == [{"from": "old.txt", "to": "new.txt"}]
        assert [(one["added"], one["removed"]) for one in diff["changes"]] == [(0, 0), (1, 1)]


async def test_each_file_can_be_had_by_itself_and_looking_leaves_nothing(studio, repo):
    session, path = await open_session(studio)
    tree, before = repo.of(session).write("z[1].txt", "small\n").write("z1.txt", "other\n"), repo.git("count-objects")
    for _ in range(2):
        tree.write("a.lock", os.urandom(1_200_000).hex("\n", 40) + "\n")
        assert "+small" not in (await studio.get(f"{path}/diff"))["patch"]
    small, large = [await studio.get(f"{path}/diff?file={name}") for name in ("z%5B1%5D.txt", "a.lock")]
    assert (small["files"], "+small" in small["patch"], large["truncated"]) == (["z[1].txt"], True, False)
    (await studio.get(f"{path}/diff?file=notes.txt")).refused(404, "NOT_FOUND")
    await studio.get(f"{path}/artifacts")
    assert repo.git("count-objects") == before


async def test_git_accepts_the_printed_patch(studio, repo, tmp_path):
    repo.write("dos.txt", b"a\r\nb\r\n").commit()
    session, _ = await open_session(studio)
    tree = repo.of(session).write("dos.txt", b"a\r\nc\r\n").write("latin.txt", b"caf\xe9 \x1b[2J\x0c")
    tree.write("image.bin", b"\0\xff").write('é "q".txt', "").script("run.sh", "true")
    tree.git("mv", "notes.txt", "moved.txt")
    status, patch, _ = await run_command("sessions", "diff", session["id"], **against(studio))
    (tmp_path / "patch").write_bytes(patch.encode(errors="surrogateescape"))
    repo.git("apply", "--index", "--whitespace=nowarn", tmp_path / "patch")
    assert (status, repo.git("write-tree")) == (0, tree.commit().git("write-tree"))
