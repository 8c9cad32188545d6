"""The rules. Each yields the cases that break it."""

import re
from collections import Counter

from tests.chaos.clients import decision_for
from tests.chaos.evidence import kind_of

# What the faults account for in a relay, besides a cancel and the delegate's own failure.
_BY_FAULTS = ("INTERRUPTED", "UNAVAILABLE", "SESSION_NOT_FOUND")
_KILLED = re.compile("SIGKILL|signal 9|status 137")  # the last from a sandbox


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
        facts, error, kind = evidence.facts(id), task["error"], kind_of(task)
        is_a_relay = kind.endswith("relays")
        is_done = task["state"] == "completed" and (is_a_relay or kind == "turns")
        if is_done and not task["output"]["text"].endswith(tuple(facts["finished"][-1:])):
            yield f"{id} gave {task['output']['text']!r}, and its delegate {facts['finished']}"
        if facts["began"] and not any(attempt["sent"] for attempt in task["attempts"]):
            yield f"{id} began, but is said not to have been sent"
        if error and error["retryable"] and facts["began"]:
            yield f"{id} began, but is said to be safe to send again"
        cancelled = ["CANCELLED"] if id in evidence.told.cancels else []
        if is_a_relay and error and error["code"] not in (*_BY_FAULTS, *facts["failed"], *cancelled):
            yield f"{id} failed for no cause: {error}"
        if id in evidence.told.outcomes and evidence.told.outcomes[id] != (task["output"], error):
            yield f"{id} ended as {evidence.told.outcomes[id]}, and later as {(task['output'], error)}"


def no_turn_ends_with_the_gateway(evidence):
    """An agent's turn fails only if it was cancelled or beaten, or its agent gave up or was killed."""
    for id, task in _of_kind("turns", evidence):
        if task["error"]:
            facts = evidence.facts(id)
            causes = [*facts["failed"]]
            if id in evidence.told.cancels or (task["origin"] and evidence.tasks[task["origin"]["task"]]["winner"]):
                causes.append("CANCELLED")
            if _was_killed(task, evidence):
                causes.append("AGENT_EXITED")
            if task["error"]["code"] not in causes:
                yield f"{id} ended {task['error']['code']}: {task['error']['message']}"


def texts_are_what_agents_sent(evidence):
    texts = evidence.events_by_task("text")
    for id, task in _of_kind("turns", evidence):
        facts, logged = evidence.facts(id), "".join(event["data"]["text"] for event in texts[id])
        first, repair = ([bytes.fromhex(one).decode() for one in facts[key]] for key in ("said", "said_in_repair"))
        said = first + repair
        if task["error"] and _was_killed(task, evidence) and logged != "".join(said):
            said = said[:-1]  # perhaps between noting a piece and sending it
        answers = ["".join(said[len(first) if task["repairs"] else 0 :])]
        if task["error"] and task["repairs"]:  # a repair that has said nothing leaves the answer before it
            answers.append("".join(first))
        given = (task["output"] or (task["error"] or {}).get("partial_output") or {}).get("text", "")
        if given not in answers or logged != "".join(said):
            yield f"{id} gave {given!r} and logged {logged!r}, and its agent sent {first + repair}"


def _was_killed(task, evidence):
    """One that was killed before it could write a line is not known by its mark."""
    marks = evidence.facts(task["id"])["agent"]
    is_marked = marks[-1] in evidence.killed if len(marks) > task["repairs"] else evidence.killed
    return is_marked and _KILLED.search(task["error"]["message"])


def _of_kind(kind, evidence):
    return [(id, task) for id, task in evidence.tasks.items() if kind_of(task) == kind]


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


def steers_arrive_as_told(evidence):
    shown = Counter(
        event["data"]["id"]
        for events in evidence.events_by_task("steer").values()
        for event in events
        if event["data"]["delivery"] == "joined"
    )
    for id, task in evidence.tasks.items():
        if steering := task["steering"]:
            delivery, joined = steering.get("delivery"), evidence.facts(id)["joined"]
            if evidence.told.deliveries.get(id, delivery) != delivery:
                yield f"{id} was {evidence.told.deliveries[id]}, and later {delivery}"
            if delivery and joined != [steering["task"]] * (delivery == "joined"):
                yield f"{id} is said to be {delivery}, and its agent took it into {joined}"
            if delivery and shown[id] != (delivery == "joined"):
                yield f"{id} is {delivery}, and the log has it join {shown[id]} times"
            if not delivery and (task["error"] or {}).get("code") != "INTERRUPTED":
                yield f"{id} was never delivered: {task['error']}"


def checks_say_what_they_found(evidence):
    for id, task in _of_kind("turns", evidence):
        facts = evidence.facts(id)
        if task["verify"] and task["state"] == "completed":
            if facts["checked"][-1:] != ["0"] or [check["passed"] for check in task["checks"]] != [True]:
                yield f"{id} has the checks {task['checks']}, and they exited with {facts['checked']}"
            if len(facts["repaired"]) != task["repairs"]:
                yield f"{id} tells of {task['repairs']} repairs, and had {len(facts['repaired'])}"
        if len(facts["repaired"]) > ("1" in facts["checked"]):
            yield f"{id} was repaired {len(facts['repaired'])} times, after the checks {facts['checked']}"


def a_race_has_one_winner(evidence):
    for id, race in _of_kind("races", evidence):
        children = {name: one for name, one in evidence.tasks.items() if (one["origin"] or {}).get("task") == id}
        delegates = [child["delegate"] for child in children.values()]
        done = {name: child["output"]["text"] for name, child in children.items() if child["state"] == "completed"}
        if sorted(race["children"]) != sorted(children) or len(set(delegates)) != len(delegates):
            yield f"{id} lists {race['children']}, and has {list(children)} on {delegates}"
        if race["error"] and (done or len(children) < len(race["candidates"]["delegates"])):
            yield f"{id} gave up with {list(done)} done, of {list(children)}: {race['error']}"
        if race["output"] and done.get(race["winner"]) != race["output"]["text"]:
            yield f"{id} gave {race['output']['text']!r} from {race['winner']}, and its candidates {done}"


def a2a_messages_keep_their_task(evidence):
    for name, replies in evidence.told.over_a2a.items():
        id, state, text = replies[-1]
        if len({reply[0] for reply in replies}) > 1:
            yield f"{name} was answered with several tasks: {replies}"
        if (task := evidence.tasks.get(id)) and state in ("COMPLETED", "FAILED"):
            stored = (task["state"].upper(), task["output"] and task["output"]["text"])
            if (state, text) != stored:
                yield f"{name} ended as {(state, text)} over A2A, and is stored as {stored}"


def named_a2a_tasks_are_rejoined(evidence):
    for id, task in _of_kind("A2A relays", evidence):
        if task["error"] and task["error"]["code"] == "INTERRUPTED" and task["attempts"][-1]["acknowledged"]:
            yield f"{id} was given up: {task['error']['message']}"


def the_sandbox_holds(evidence):
    asked = Counter(question["task"] for question in evidence.questions.values())
    answered = {question["task"] for question in evidence.questions.values() if question["state"] == "answered"}
    for id, task in _of_kind("turns", evidence):
        facts, allowed = evidence.facts(id), id in answered and decision_for(id) == "allow"
        if task["delegate"] == "boxed" and evidence.network in facts["network"]:
            yield f"{id} ran outside its sandbox"
        if len(facts["reached"]) > allowed:
            yield f"{id} reached {facts['reached']}, which was {'allowed once' if allowed else 'not allowed'}"
        expected = (["200" if allowed else "403"], allowed, 1, True)
        if facts["fetched"] and (facts["fetched"], len(facts["reached"]), asked[id], id in answered) != expected:
            yield f"{id} got {facts['fetched']} after {asked[id]} questions, and was allowed: {allowed}"


def logs_are_whole(evidence):
    for id, log in evidence.logs.items():
        if [event["seq"] for event in log] != list(range(1, evidence.sessions[id]["head"] + 1)):
            yield f"session {id} has a gap"
    for id, seen in evidence.told.events.items():
        if seen != evidence.logs.get(id, [])[: len(seen)]:
            yield f"the watcher of {id} saw another log than is stored"
    of_task = evidence.events_by_task()
    for id, task in evidence.tasks.items():
        kinds = [event["kind"] for event in of_task[id]]
        ends = [kind for kind in kinds if kind in ("task_accepted", "task_ended")]
        if task["ended_at"] and not (ends == kinds[:1] + kinds[-1:] == ["task_accepted", "task_ended"]):
            yield f"{id} has the events {kinds}"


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


def pushed_work_is_there_once(evidence):
    """A push whose answer was lost is made again, and each push has one `after_push`."""
    commands = _of_kind("commands", evidence)
    for id, task in commands:
        if task["error"] and task["error"]["code"] not in ("INTERRUPTED", "CANCELLED"):  # by a kill, or by the close
            yield f"{id} failed for no cause: {task['error']}"
    for id, commit in evidence.told.pushes.items():
        tip, subject, *parents = evidence.pushed.get(id, [None, None])
        if (tip, subject) != (commit, id) or not set(parents) <= evidence.commits.keys():
            yield f"{id} was pushed as {commit}, and the remote has {evidence.pushed.get(id)}"
        states = [task["state"] for _, task in commands if task["session"] == id]
        announced = evidence.facts(id)["announced"]
        if not (states and states.count("completed") <= len(announced) <= len(states)):
            yield f"the `after_push` of {id} ran {len(announced)} times, and its tasks are {states}"


def the_repository_is_left_tidy(evidence):
    """A kill can leave a worktree that never had a session. A full disk can leave one that its session names."""
    yield from evidence.uncommitted
    yield from (f"{name} is left after a prune" for name in evidence.left)
    named = {session["kept_folder"] for session in evidence.sessions.values() if evidence.told.full_disks}
    yield from (f"{path} outlasted its session" for path in evidence.told.worktrees & set(evidence.pruned) - named)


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
    steers_arrive_as_told,
    checks_say_what_they_found,
    a_race_has_one_winner,
    a2a_messages_keep_their_task,
    named_a2a_tasks_are_rejoined,
    the_sandbox_holds,
    logs_are_whole,
    merged_work_is_there_once,
    pushed_work_is_there_once,
    the_repository_is_left_tidy,
    no_process_strays,
    nothing_else_goes_wrong,
)


def violations(evidence):
    """The cases, by the name of each rule that is broken."""
    return {rule.__name__: cases for rule in RULES if (cases := list(rule(evidence)))}
