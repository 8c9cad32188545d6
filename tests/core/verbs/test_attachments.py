"""Files that go with a task, and come back with its result."""

import base64
import json
import sqlite3
from contextlib import closing
from pathlib import Path

from tests.support import scripts
from tests.support.gateway import run_command
from tests.support.samples import attached, png
from tests.support.waiting import until

FILES = [
    attached("shot.png", png()),
    attached("voice.wav", b"RIFF", media_type="audio/wav"),
    attached("notes.md", "größe\n".encode("utf-16")),
    attached("report.pdf", b"%PDF\0\xff"),
]


def kinds_of(agent):
    return [block["type"] for block in agent.blocks() if block["type"] != "text"]


def times_stored(gateway, content):
    with closing(sqlite3.connect(gateway.folder / "state/gateway.db")) as store:
        dump = "".join(store.iterdump())
    return sum(dump.count(form.hex().upper()) for form in (content, base64.b64encode(content)))


async def test_a_screenshots_name_is_taken_and_a_false_image_goes_as_a_file(launch, agent):
    gateway = await launch(agent.settings({"OFFERS": "image"}))
    await gateway.run("say('a')", attachments=[attached("10.00\u202fAM.png", png()), attached("a.png", b"<html>")])
    assert kinds_of(agent) == ["image", "resource_link"]


async def test_an_agent_gets_what_it_announced_and_the_rest_as_files(launch, agent):
    gateway = await launch(agent.settings({"OFFERS": "image audio embeddedContext"}))
    task = await gateway.run("say('a')", attachments=FILES)
    _, image, _, audio, _, text, said, link, _ = agent.blocks()
    assert (image["mimeType"], base64.b64decode(image["data"])) == ("image/png", png())
    assert (audio["type"], text["resource"]["text"]) == ("audio", "größe\n")
    path = Path(link["uri"].removeprefix("file://"))
    assert (path.read_bytes(), str(path) in said["text"]) == (b"%PDF\0\xff", True)
    assert [(one["name"], one["size"]) for one in task["attachments"]][::3] == [
        ("shot.png", len(png())),
        ("report.pdf", 6),
    ]
    assert (times_stored(gateway, png()), FILES[0]["data"] in json.dumps(await gateway.events(task["session"]))) == (
        1,
        False,
    )


async def test_files_are_no_part_of_the_diff_and_keep_no_worktree(studio, agent, repo):
    session = (await studio.post("/v1/sessions", {"project": "app"}))["id"]
    work = "open('new.txt', 'w').write('a'); subprocess.run(['git', 'add', '--all']); say('a')"
    await studio.run(work, session=session, attachments=FILES)
    assert kinds_of(agent) == ["resource_link"] * 4
    assert (await studio.get(f"/v1/sessions/{session}/diff"))["files"] == ["new.txt"]
    merged = await studio.post(f"/v1/sessions/{session}/merge", {"commit": "Add it"})
    assert (merged["kept_folder"], repo.git("ls-files").split()) == (None, ["README.md", "new.txt", "notes.txt"])


async def test_an_agents_link_does_not_lead_the_gateways_writes_elsewhere(host, tmp_path):
    (elsewhere := tmp_path / "elsewhere").mkdir()
    first = await host.run(f"os.symlink({str(elsewhere)!r}, '.ldp-attachments'); say('a')")
    task = await host.run("say('a')", session=first["session"], attachments=FILES)
    assert (task["error"]["code"], list(elsewhere.iterdir())) == ("WORKSPACE_FAILED", [])


async def test_an_attachment_is_only_a_download_for_its_caller_or_an_operator(host):
    task = await host.run(scripts.DRAW, id="t", attachments=[attached("attachment-1.svg", b"<svg/>")])
    [made] = task["output"]["attachments"]
    assert (made["name"], base64.b64decode(made["data"])) == ("attachment-2.svg", scripts.PICTURE)
    assert times_stored(host, scripts.PICTURE) == 1
    for name, content in (("attachment-1.svg", b"<svg/>"), ("attachment-2.svg", scripts.PICTURE)):
        got = await host.get(path := f"/v1/tasks/t/attachments/{name}")
        assert (got["bytes"], got.headers["Content-Type"]) == (content, "application/octet-stream")
        assert got.headers["Content-Disposition"].startswith("attachment")
        assert (await host.get(f"{path}?caller=alice", who="root"))["bytes"] == content
        (await host.get(path, who="bob")).refused(404, "TASK_NOT_FOUND")
    assert "attachment-1.svg" in (await host.get("/v1/tasks/t/attachments/other")).refused(404, "NOT_FOUND")


BAD = [
    ([{"name": "a", "data": "not base64!"}], 400, "not base64"),
    ([{"name": "a", "data": "data:image/png;base64,AAAA"}], 400, "leave out"),
    *[([attached(name, b"a")], 400, "no path") for name in ("../a", "/etc/a", "a\\b", "..", "", "a\nb")],
    ([attached("a", b"a", media_type="png")], 400, "not a media type"),
    ([attached("a", b"a")] * 2, 400, "same name"),
    ([attached("a" * 201, b"a")], 413, "200 bytes"),
    ([attached(str(n), b"a") for n in range(65)], 413, "64 attachments"),
    ([attached("a", bytes(20_000))], 413, "limits.body_bytes"),
]


async def test_bad_attachments_are_refused_and_a_repeat_must_have_the_same(launch, agent):
    gateway = await launch(agent.settings(), limits={"body_bytes": 20_000})
    for given, status, words in BAD:
        reply = await gateway.submit("say('a')", attachments=given)
        assert (reply.status, words in reply["detail"]) == (status, True), reply
    wrapped = {"name": "a", "data": base64.encodebytes(bytes(200)).decode()}  # as the `base64` command writes it
    for given in (wrapped, attached("a", bytes(200))):
        assert (await gateway.run("say('a')", id="t", attachments=[given]))["attachments"][0]["size"] == 200
    (await gateway.submit("say('a')", id="t", attachments=[attached("a", b"b")])).refused(409, "TASK_ID_CONFLICT")
    assert len(agent.prompts()) == 1


async def test_routing_passes_over_a_delegate_that_takes_none(launch, agent, delegate):
    gateway = await launch(delegates={"plain": delegate.settings(quality=1), "agent": agent.settings(quality=0)})
    task = await gateway.run("say('a')", attachments=FILES)
    assert (task["delegate"], "takes no attachments" in task["route"]["passed_over"]["plain"]) == ("agent", True)
    (await gateway.submit("a", delegate="plain", attachments=FILES)).refused(422, "UNSUPPORTED_INPUT")
    assert not delegate.got("TASK_SUBMIT")


async def test_they_wait_in_the_store_through_a_crash_and_a_rebuilt_context_names_them(host, agent):
    first = await host.submit("say('a'); cancelled.wait()", attachments=FILES[:1])
    queued = await host.submit("say(context)", session=first["session"], attachments=FILES[3:])
    await until(lambda: host.said(first["session"], "a"))
    await host.restart(reboot=True)
    told = (await host.ended(queued))["output"]["text"]
    assert ("shot.png (image/png)" in told, FILES[0]["data"] in told, kinds_of(agent)) == (
        True,
        False,
        ["resource_link"],
    )


async def test_they_cross_a_chain_in_both_directions(launch, agent, in_front_of):
    front = await in_front_of(await launch(agent.settings({"OFFERS": "image"})))
    task = await front.run(scripts.DRAW, attachments=FILES[:1])
    assert (kinds_of(agent), base64.b64decode(task["output"]["attachments"][0]["data"])) == (["image"], scripts.PICTURE)
    assert (await front.get(f"/v1/tasks/{task['id']}/attachments/attachment-1.svg"))["bytes"] == scripts.PICTURE
    assert times_stored(front, scripts.PICTURE) == 1


async def test_retention_removes_them_from_the_store_and_the_folder(host):
    task = await host.run("say('a')", attachments=FILES)
    await host.post(f"/v1/sessions/{task['session']}/close")
    host.config["limits"]["retention_days"] = 0.1 / 86_400
    await host.reload()
    await until(lambda: host.logged("sessions_removed"))
    assert (times_stored(host, png()), list(host.folder.glob("work/sessions/*"))) == (0, [])


async def test_the_command_line_attaches_and_never_drops_piped_text_silently(launch, agent, tmp_path):
    gateway = await launch(agent.settings({"OFFERS": "image embeddedContext"}))
    (tmp_path / "shot").write_bytes(png())

    def send(*more, stdin=b""):
        where = "--url", gateway.url, "--token", "alice-token"
        return run_command("send", "work", "say('a')", *more, *where, home=tmp_path, stdin=stdin)

    assert "--attach -" in (await send(stdin=b"a diff"))[2]
    status, _, said = await send("--attach", "-", "--attach", "shot", stdin=b"a diff")
    assert (status, "warning" in said, kinds_of(agent)) == (0, False, ["resource", "image"])
    assert agent.blocks()[1]["resource"]["text"] == "a diff"
    status, _, said = await send("--attach", "missing")
    assert (status, "cannot attach missing" in said) == (2, True)
