"""Proposal and planning sessions, and artifacts."""

import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.workspaces import proposals
from protocol import jsontext
from tests.support.sessions import open_session
from tests.support.waiting import until

WITH_FRONT = "---\npriority: High\ndependencies: [users, 007]\n---\n\n# Change: Add café\n\n## Dependencies\n- other\n"
WITH_LIST = (
    "```\n# not it\n```\n# Change: Add café\n## Dependencies\n- `users`: needed first\n* 007 too\n## Why\n- no\n"
)


@pytest.mark.parametrize(("text", "priority"), [(WITH_FRONT, "high"), (WITH_LIST, None)], ids=["front", "list"])
@pytest.mark.parametrize(
    "save",
    [
        str.encode,
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\n", " \r").encode("utf-16"),
        lambda text: (
            text.replace("Change:", "CHANGE:").replace("ependencies", "EPENDENCIES").replace("pri", "Pri").encode()
        ),
    ],
    ids=["clean", "windows", "utf-16", "case"],
)
def test_a_proposal_reads_the_same_however_it_was_saved(text, priority, save):
    read = proposals.parse("id", save(text))
    assert (read.title, read.problem) == ("Add café", None)
    assert (read.metadata.priority, read.metadata.dependencies) == (priority, ["users", "007"])


def test_a_proposal_needs_no_title_and_a_sentence_names_no_dependency():
    read = proposals.parse("add-roles", b"## Why\nx\n## Dependencies\n- Needs `add-users` first\n- Node 22 or later\n")
    assert (read.title, read.problem, read.metadata.dependencies) == ("add-roles", None, ["add-users"])


PIECES = ["---\n", "# ", "priority: ", "dependencies: ", "## Dependencies\n", "- ", "[", "&a ", "*a", '"\\ud800"', "\n"]


@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=3)).map("".join).map(str.encode) | st.binary())
def test_any_file_gives_a_proposal_that_can_be_sent(data):
    assert jsontext.loads(jsontext.encode(proposals.parse("id", b"---\n" + data)))["title"]


async def test_proposals_are_listed_with_their_problems_and_strays_are_pointed_out(studio, repo, tmp_path):
    session, path = await open_session(studio, id="p1", preset="proposal")
    assert session["workspace"]["branch"] == "proposal/p1"
    assert "specifications only" in (await studio.run("say(context)", session="p1"))["output"]["text"]
    tree = repo.of(session).write("src/code.py", "x").write("openspec-old.md", "x")
    for name, text in {
        "good/Proposal.md": WITH_FRONT,
        "archive/proposal.md": "# Old",
        "bad/proposal.md": "---\n[\n---\n# B",
    }.items():
        tree.write(f"openspec/changes/{name}", text)
    (tmp_path / "private.md").write_text("# PRIVATE")
    tree.write("openspec/changes/link/tasks.md", "").path.joinpath("openspec/changes/link/proposal.md").symlink_to(
        tmp_path / "private.md"
    )
    changes = await studio.get(f"{path}/changes")
    assert [(one["id"], one["title"], bool(one["problem"])) for one in changes["items"]] == [
        ("bad", "B", True),
        ("good", "Add café", False),
        ("link", "link", True),
    ]
    assert changes["items"][1]["metadata"] == {"priority": "high", "dependencies": ["users", "007"]}
    assert (
        changes["outside_files"]
        == (await studio.get(f"{path}/diff"))["outside_files"]
        == ["openspec-old.md", "src/code.py"]
    )
    (await studio.post("/v1/sessions", {"preset": "proposal"})).refused(400, "INVALID_MESSAGE")
    (await studio.post("/v1/sessions", {"preset": "none"})).refused(404, "PRESET_NOT_FOUND")


async def test_a_planning_session_waits_times_out_resumes_and_keeps_its_files(launch, agent):
    gateway = await launch(agent.settings(), limits={"question_secs": 2})
    session = await gateway.post("/v1/sessions", {"preset": "planning"})
    path, interview = (
        f"/v1/sessions/{session['id']}",
        "reply = tool('ask_human', question='Goal?'); say(reply['status'])",
    )
    assert (await gateway.run(interview, session=session["id"]))["output"]["text"] == "unanswered"
    assert (await gateway.get(path))["timed_out_question"]
    await gateway.restart()
    task = await gateway.submit(f"{interview}; open('plan.md', 'w').write(reply['answer'])", session=session["id"])
    await gateway.answer(await gateway.question(), text="Ship it")
    await gateway.ended(task)
    asked = (await gateway.get(f"/v1/questions?session={session['id']}"))["items"]
    assert [(one["state"], one["answer"].get("values")) for one in asked] == [
        ("answered", {"answer": "Ship it"}),
        ("expired", None),
    ]
    child = await gateway.post(f"{path}/fork", {})
    assert (await gateway.post(f"{path}/close"))["iterations"] == 2
    for one in (session, child):
        assert (await gateway.get(f"/v1/sessions/{one['id']}/artifacts/plan.md"))["bytes"] == b"Ship it"


async def test_artifacts_cannot_leave_their_folder(launch, agent, repo, tmp_path):
    presets = {"notes": {"workspace": "folder", "instructions": "Take notes"}}
    gateway = await launch(agent.settings(), presets=presets)
    session = await gateway.post("/v1/sessions", {"preset": "notes"})
    folder, path = repo.of(session).write("a é/b.html", b"\x00<script>").path, f"/v1/sessions/{session['id']}/artifacts"
    (folder.parent / "outside").write_text("PRIVATE")
    (folder / "link").symlink_to(folder.parent / "outside")
    (folder / "up").symlink_to(folder.parent)
    os.mkfifo(folder / "pipe")
    assert [(one["name"], one["size"]) for one in (await gateway.get(path))["items"]] == [("a é/b.html", 9)]
    served = await gateway.get(f"{path}/a%20%C3%A9/b.html")
    assert (served["bytes"], served.headers["Content-Disposition"].split(";")[0]) == (b"\x00<script>", "attachment")
    absolute = str(folder.parent / "outside").replace("/", "%2F")
    for name in ("..%2Foutside", "%2E%2E/outside", "link", "up/outside", "pipe", "a%00", absolute):
        (await gateway.get(f"{path}/{name}")).refused(404, "NOT_FOUND")


@pytest.mark.parametrize("name", ["codex", "qwen"])
async def test_a_real_agent_asks_a_person_and_writes_a_proposal_that_is_merged(launch, independent_agent, repo, name):
    gateway = await launch(independent_agent(name), projects=repo.as_project, limits={"tool_wait_secs": 0.5})
    session, path = await open_session(gateway, preset="proposal")
    task = await gateway.submit('[[mcp ask_human {"question": "Which name?"}]]', session=session["id"])
    question = await gateway.question()
    assert question["text"] == "Which name?"

    async def was_told_pending():
        return "pending" in str(
            [event["data"].get("output") for event in await gateway.events(session["id"], "tool_call_update")]
        )

    await until(was_told_pending)
    await gateway.answer(question, text="add-login")
    assert "add-login" in (await gateway.ended(task))["output"]["text"]

    write = "mkdir -p openspec/changes/add-login && echo '# Change: Add login' > openspec/changes/add-login/proposal.md"
    task = await gateway.submit(f"[[shell {write}]]", session=session["id"])
    await gateway.answer(await gateway.question(), decision="allow")
    await gateway.ended(task)
    assert [(one["id"], one["title"]) for one in (await gateway.get(f"{path}/changes"))["items"]] == [
        ("add-login", "Add login")
    ]
    diff = await gateway.get(f"{path}/diff")
    assert diff["files"] == ["openspec/changes/add-login/proposal.md"]
    await gateway.post(f"{path}/merge", {"commit": "Propose login", "revision": diff["revision"]})
    assert repo.read(diff["files"][0]) == "# Change: Add login\n"
