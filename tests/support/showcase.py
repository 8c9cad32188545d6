"""A gateway with something in every view of the console, for screenshots and accessibility checks."""

import json
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

from playwright.async_api import expect

from tests.support.agents import ScriptedAgent
from tests.support.browser import visit
from tests.support.delegate import FakeDelegate, failed, result
from tests.support.gateway import CALLERS, GatewayProcess
from tests.support.repository import Repository, add_tools
from tests.support.waiting import until

PROPOSAL = """---
priority: high
dependencies: [user-accounts]
---
# Change: Rate-limit sign-in attempts

## Why
Nothing slows down a guesser today.

## What changes
- Allow five failed attempts a minute for each account.
- Answer further ones with `429` and `Retry-After`.
"""
SPEC = "# Sign-in\n\nA user signs in with a password.\nAttempts are not limited.\nA session lasts 12 hours.\n"
NEW_SPEC = SPEC.replace("Attempts are not limited.", "Five failed attempts a minute lock the account for a minute.")

_HELPERS = """
def did(title, kind, **more):
    update("tool_call", toolCallId=title, title=title, kind=kind, status="completed", **more)
def permit(title, kind, **more):
    names = {"allow_once": "Allow once", "allow_always": "Always allow", "reject_once": "Deny"}
    options = [{"optionId": kind, "name": name, "kind": kind} for kind, name in names.items()]
    tool = {"toolCallId": "t", "title": title, "kind": kind, **more}
    call("session/request_permission", toolCall=tool, options=options)
def save(name, text):
    os.makedirs(os.path.dirname(name), exist_ok=True)
    open(name, "w").write(text)
"""
_FORM = {
    "properties": {
        "database": {"type": "string", "enum": ["PostgreSQL", "SQLite"]},
        "days": {"type": "integer", "title": "Days to keep", "default": 30, "minimum": 1},
        "notes": {"type": "string"},
    },
    "required": ["database", "days"],
}
_ANSWER = (
    "I wrote the proposal and updated the spec. It counts failures **for each account**, so a shared office address "
    "is not locked out.\n\n| Failures in a minute | Answer |\n|---|---|\n| up to 5 | `401` |\n"
    "| more | `429` with `Retry-After` |"
)
# What the agent does for each prompt.
SCRIPTS = {
    "Propose a way to slow down password guessing.": f"""
update("agent_thought_chunk", content={{"type": "text", "text": "Limits by address would punish offices."}})
steps = ["Read the sign-in spec", "Write the proposal"]
update("plan", entries=[{{"content": step, "status": "completed"}} for step in steps])
did("Read openspec/specs/sign-in.md", "read", rawInput={{"path": "openspec/specs/sign-in.md"}})
did("Write openspec/changes/limit-sign-in/proposal.md", "edit")
save("openspec/changes/limit-sign-in/proposal.md", {PROPOSAL!r}); save("openspec/specs/sign-in.md", {NEW_SPEC!r})
say({_ANSWER!r}); cost(0.14); end(usage={{"inputTokens": 17000, "outputTokens": 1400, "totalTokens": 18400}})
""",
    "The upload test fails one run in ten. Find out why.": """
did("Search for upload_timeout", "search"); did("Read tests/test_upload.py", "read")
say("The test sleeps for 100 ms and hopes that the worker has finished. I will have it wait for the result.")
old = "def test_upload(client):\\n    job = client.upload(FILE)\\n    time.sleep(0.1)\\n    assert job.done\\n"
diff = {"type": "diff", "path": "tests/test_upload.py", "oldText": old}
permit("Edit tests/test_upload.py", "edit", content=[diff | {"newText": old.replace("time.sleep(0.1)", "job.wait()")}])
""",
    "Upgrade the dependencies.": """
permit("Install and test", "execute", rawInput={"command": "npm update && npm test"})
""",
    "Plan the audit log.": f"""
call("elicitation/create", mode="form", message="Where should the audit log live?", requestedSchema={_FORM!r})
""",
}
# What each candidate does. The project's check wants the second's fix.
CANDIDATES = {
    "quick": 'save("src/export.py", "ENCODING = None\\n"); cost(0.02); say("I left the encoding to the default.")',
    "careful": """save("src/export.py", "ENCODING = 'utf-8-sig'\\n"); cost(0.31)
say("Excel needs a byte order mark to read UTF-8, so the export now starts with one.")""",
}
_TOKENS = '\nend(usage={"inputTokens": 9000, "outputTokens": 600, "totalTokens": 9600})'
_CHECK = "case $(cat src/export.py) in *None*) echo 'FAILED test_opens_in_excel'; exit 1;; esac; echo '41 passed'"


# By view: each dialog, with the buttons that lead to it.
DIALOGS = {
    "sessions": {"new-session": ["New session"]},
    "conversation": {
        "options": ["Model and mode"],
        "revert": ["Revert…"],
        "fork": ["Fork from here…"],
        "details": ["Actions", "Details"],
        "rename": ["Actions", "Rename…"],
        "continue": ["Actions", "Continue afresh…"],
        "change-delegate": ["Actions", "Change delegate…"],
    },
    "review": {"merge": ["Merge…"], "push": ["Push…"], "update": ["Update…"], "close": ["Close…"]},
}


class Showcase:
    def __init__(self, gateway, tasks):
        self.gateway, self.tasks = gateway, tasks

    async def tour(self, page, dialogs=None):
        """Bring each view up in turn, with its dialogs or only those named, and yield each one's name."""
        for name, place, sign in [
            ("inbox", "inbox", "text=Plan the audit log"),
            ("sessions", "sessions", "text=Slow down guessing"),
            ("question", "sessions/s1", "text=Allow once"),
            ("conversation", "sessions/s0", "text=Propose a way"),
            ("review", "sessions/s0/review", ".line.added"),
            ("turn-review", f"sessions/s0/review?task={self.tasks['s0']}", "body:not(:has-text('Merge…')) .line.added"),
            ("race", "sessions/race", "text=Winner"),
            ("tasks", "tasks", "text=Review the billing module"),
            ("task", f"tasks/{self.tasks['routed']}", "text=Where it went"),
            ("failed-task", f"tasks/{self.tasks['failed']}", "text=Technical details"),
            ("candidates", f"tasks/{self.tasks['raced']}", "text=Winner"),
            ("delegates", "delegates", "text=Observed"),
            ("usage", "usage?range=hour", "canvas"),
        ]:
            await visit(page, f"/{place}")
            await page.locator(sign).first.wait_for()
            yield name
            for dialog, buttons in DIALOGS.get(name, {}).items():
                if dialogs is None or dialog in dialogs:
                    for button in buttons:
                        await page.get_by_role("button", name=button).click()
                    await expect(page.locator("dialog .end button").last).to_be_enabled()
                    yield dialog
                    await page.keyboard.press("Escape")


@asynccontextmanager
async def showcase(folder):
    repo = Repository.new(folder / "app").write("openspec/specs/sign-in.md", SPEC)
    repo.write("src/export.py", "ENCODING = 'utf-8'\n").commit("Describe sign-in").with_remote()
    projects = {"app": {"path": str(repo.path), "checks": {"test": _CHECK}}}
    (scripts := folder / "scripts.json").write_text(json.dumps({key: _HELPERS + one for key, one in SCRIPTS.items()}))
    play = {
        "OFFERS": "options image steering",
        "ON_PROMPT": f"exec(json.load(open({str(scripts)!r}))[prompt], globals())",
    }
    delegates = {"coder": ScriptedAgent(folder).settings(play, skills=["code"])}
    for name, script in CANDIDATES.items():
        delegates[name] = ScriptedAgent(folder).settings({"ON_PROMPT": _HELPERS + script + _TOKENS}, skills=["fix"])
    async with AsyncExitStack() as stack:
        for name, claim in (("reviewer", 0.9), ("second-opinion", 0.7)):
            stack.push_async_callback((fake := await FakeDelegate().start()).stop)
            quality = {"quality_score": claim, "latency_p50_ms": 900, "cost_per_call_usd": 0.02}
            fake.card["delegate_id"] = f"ldp:delegate:{name}"
            fake.card["capabilities"] = [{"name": "review", "quality": quality}]
            fake.on["TASK_SUBMIT"] = partial(_review, name)
            delegates[name] = fake.settings()
        budget = {"max_cost_usd": 2, "max_tokens": 200_000}
        callers = {**CALLERS, "root": {**CALLERS["root"], "budget": budget}}
        settings = {"id": "ldp:delegate:build-host"}
        gateway = GatewayProcess(folder, delegates, gateway=settings, callers=callers, projects=projects)
        add_tools(folder)
        stack.push_async_callback(gateway.http.close)
        stack.push_async_callback(gateway.stop)
        yield Showcase(gateway, await _fill(await gateway.start()))


def _review(name, message):
    if "billing" in message["body"]["input"]:
        return failed(message, "DELEGATE_FAILED", message="the diff is larger than this reviewer can read")
    verdict = "Looks right. One remark: `retry()` swallows the last error."
    return result(message, verdict, produced_by=f"ldp:delegate:{name}", tokens_used=2100, cost_usd=0.03)


async def _fill(gateway):
    tasks = {}
    for name, part in (("failed", "billing module"), ("routed", "search index"), ("routed", "retry logic")):
        review = await gateway.run(f"Review the {part}.", "review", who="root")
        await gateway.post(f"/v1/tasks/{review['id']}/feedback", {"score": 0.75 if name == "routed" else 0}, who="root")
        tasks[name] = review["id"]
    await gateway.post("/v1/sessions", {"id": "race", "title": "Mend the CSV export", "project": "app"}, who="root")
    contest = {"verify": {}, "candidates": {"delegates": list(CANDIDATES), "run": "in_turn"}}
    raced = await gateway.run("Excel garbles accents in our CSV export.", "fix", session="race", who="root", **contest)
    tasks["raced"] = raced["id"]
    titles = ["Slow down guessing", "Fix the flaky upload test", "Upgrade dependencies", "Plan the audit log"]
    for number, (title, prompt) in enumerate(zip(titles, SCRIPTS, strict=True)):
        session = {"id": f"s{number}", "title": title, "delegate": "coder", "project": "app"}
        await gateway.post("/v1/sessions", session | ({} if number else {"preset": "proposal"}), who="root")
        task = await gateway.submit(prompt, "code", session=session["id"], who="root", wait=0 if number else 60)
        tasks[session["id"]] = task["id"]
        if number:
            await until(partial(_asks, gateway, session["id"]))
    return tasks


async def _asks(gateway, session):
    return (await gateway.get(f"/v1/questions?session={session}", who="root"))["items"]
