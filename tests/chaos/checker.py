"""The rules. Each yields the cases that break it."""

from collections import Counter, defaultdict

from tests.chaos.clients import decision_for

# What the faults account for, besides a cancel and the delegate's own failure.
_BY_FAULTS = ("INTERRUPTED", "AGENT_EXITED", "AGENT_FAILED", "UNAVAILABLE", "SESSION_NOT_FOUND")


def no_acknowledged_task_is_lost(evidence):
    for id in sorted(evidence.told.accepted | evidence.ledger.keys()):
        if id not in evidence.tasks:
            yield f"{id} is not stored"
        elif not evidence.tasks[id]["ended_at"]:
            yield f"{id} is still {evidence.tasks[id]['state']}"


def no_task_runs_twice(evidence):
    for id, facts in evidence.ledger.items():
        if len(facts["began"]) > 1:
            yield f"{id} began {len(facts['began'])} times"


def results_match_what_happened(evidence):
    for id, task in evidence.tasks.items():
        facts, error = evidence.ledger.get(id, defaultdict(list)), task["error"]
        if task["state"] == "completed" and not task["output"]["text"].endswith(tuple(facts["finished"])):
            yield f"{id} gave {task['output']['text']!r}, and its delegate {facts['finished']}"
        if facts["began"] and not any(attempt["sent"] for attempt in task["attempts"]):
            yield f"{id} began, but is said not to have been sent"
        if error and error["retryable"] and facts["began"]:
            yield f"{id} began, but is said to be safe to send again"
        cancelled = ["CANCELLED"] if id in evidence.told.cancels else []
        if error and error["code"] not in (*_BY_FAULTS, *facts["failed"], *cancelled):
            yield f"{id} failed for no cause: {error}"
        if id in evidence.told.outcomes and evidence.told.outcomes[id] != (task["output"], error):
            yield f"{id} ended as {evidence.told.outcomes[id]}, and later as {(task['output'], error)}"


def no_turn_ends_with_the_gateway(evidence):
    """An agent's turn fails only if it was cancelled, or its agent gave up or was killed."""
    for id, task in evidence.tasks.items():
        if task["skill"] == "work" and task["error"]:
            facts = evidence.ledger.get(id, defaultdict(list))
            causes = ["CANCELLED", *facts["failed"]]
            # One that was killed before it could write a line is not known by its pid.
            if _was_killed(facts, evidence) or (evidence.killed and not facts["started"]):
                causes.append("AGENT_EXITED")
            if task["error"]["code"] not in causes:
                yield f"{id} ended {task['error']['code']}: {task['error']['message']}"


def texts_are_what_agents_sent(evidence):
    logged = defaultdict(str)
    for log in evidence.logs.values():
        for event in log:
            if event["kind"] == "text":
                logged[event["task"]] += event["data"]["text"]
    for id, task in evidence.tasks.items():
        if task["skill"] == "work":
            facts = evidence.ledger.get(id, defaultdict(list))
            said = [bytes.fromhex(piece).decode() for piece in facts["said"]]
            sent = ["".join(said)]
            if task["error"] and _was_killed(facts, evidence):  # perhaps between noting a piece and sending it
                sent.append("".join(said[:-1]))
            given = (task["output"] or (task["error"] or {}).get("partial_output") or {}).get("text", "")
            if given not in sent or logged[id] != given:
                yield f"{id} gave {given!r} and logged {logged[id]!r}, and its agent sent {sent[0]!r}"


def _was_killed(facts, evidence):
    return any(int(pid) in evidence.killed for pid in facts["started"][:1])


def answers_are_kept_and_obeyed(evidence):
    for id, decision in evidence.told.answers.items():
        if ((evidence.questions.get(id) or {}).get("answer") or {}).get("decision") != decision:
            yield f"question {id} has lost its answer"
    answered = {question["task"] for question in evidence.questions.values() if question["state"] == "answered"}
    for id, facts in evidence.ledger.items():
        allowed = id in answered and decision_for(id) == "allow"
        if "allow" in facts["told"] and not allowed:
            yield f"{id} was allowed by nobody"
        if "reject" in facts["told"] and allowed and evidence.tasks[id]["state"] == "completed":
            yield f"{id} was allowed, and its agent was told otherwise"
    yield from (f"question {id} is still open" for id, one in evidence.questions.items() if one["state"] == "open")


def logs_are_whole(evidence):
    of_task = defaultdict(list)
    for id, log in evidence.logs.items():
        if [event["seq"] for event in log] != list(range(1, evidence.sessions[id]["head"] + 1)):
            yield f"session {id} has a gap"
        for event in log:
            of_task[event["task"]].append(event)
    for id, seen in evidence.told.events.items():
        if seen != evidence.logs.get(id, [])[: len(seen)]:
            yield f"the watcher of {id} saw another log than is stored"
    for id, task in evidence.tasks.items():
        kinds = [event["kind"] for event in of_task[id]]
        ends = [kind for kind in kinds if kind in ("task_accepted", "task_ended")]
        if task["ended_at"] and not (ends == kinds[:1] + kinds[-1:] == ["task_accepted", "task_ended"]):
            yield f"{id} has the events {kinds}"
        text = "".join(event["data"]["text"] for event in of_task[id] if event["kind"] == "text")
        if task["skill"] == "work" and task["state"] == "completed" and text != task["output"]["text"]:
            yield f"{id} logged {text!r} and gave {task['output']['text']!r}"


def merged_work_is_there_once(evidence):
    subjects = Counter(evidence.commits.values())
    for id, commit in evidence.told.merges.items():
        text = evidence.files.get(f"{id}.txt")
        if commit not in evidence.commits or evidence.sessions.get(id, {}).get("merged_commit") != commit:
            yield f"the merge of {id} is gone"
        # An agent that was cut short may have written nothing, or only made the file.
        whole = evidence.ledger.get(id, {}).get("finished")
        if text not in ([f"{id}\n"] if whole else [f"{id}\n", "", None]) or subjects[id] != (text is not None):
            yield f"{id} has {subjects[id]} commits, and its file holds {text!r}"


def the_repository_is_left_tidy(evidence):
    yield from evidence.uncommitted
    for name, worktree in evidence.branches.items():
        if name in evidence.told.branches or not worktree:
            yield f"the branch {name} is left"


def no_process_strays(evidence):
    return evidence.strays


def nothing_else_goes_wrong(evidence):
    return [*evidence.told.surprises, *map(str, evidence.errors)]


RULES = (
    no_acknowledged_task_is_lost,
    no_task_runs_twice,
    results_match_what_happened,
    no_turn_ends_with_the_gateway,
    texts_are_what_agents_sent,
    answers_are_kept_and_obeyed,
    logs_are_whole,
    merged_work_is_there_once,
    the_repository_is_left_tidy,
    no_process_strays,
    nothing_else_goes_wrong,
)


def violations(evidence):
    """The cases, by the name of each rule that is broken."""
    return {rule.__name__: cases for rule in RULES if (cases := list(rule(evidence)))}
