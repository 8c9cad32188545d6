// Folding events into what a person reads: a turn for each task, what its agent did afterwards, and notes between turns.

/** The delegate of the tasks that the gateway does itself. */
export const GATEWAY = "(gateway)";
const SESSION_NOTES = new Set(["frame", "work_kept", "session_closed", "session_reopened", "warning", "reverted", "updated", "pushed"]);

export class Transcript {
  entries = [];
  #turns = new Map();
  #afterwork = new Map();
  #askedLater = new Map();

  add(event) {
    const { seq, kind, task, data } = event;
    if (kind === "background") {
      this.#after(data.task).add({ seq, kind: data.kind, data: data.data });
    } else if (!task && kind.startsWith("question_")) {
      if (kind === "question_opened") this.#askedLater.set(data.id, this.#after(data.task));
      this.#askedLater.get(data.id)?.add(event);
    } else if (!task || kind === "frame") {
      if (SESSION_NOTES.has(kind)) this.#note(event);
    } else if (this.#turns.has(task) || kind !== "task_waiting") {
      (this.#turns.get(task) ?? this.#place(new Turn(event))).add(event);
      // A steer that has joined a turn is shown there.
      if (kind === "task_ended" && data.joined) this.entries.splice(this.entries.indexOf(this.#turns.get(task)), 1);
    }
  }

  /** A queued task, which may have been accepted before the first of the events. */
  expect({ id, created_at }) {
    if (!this.#turns.has(id)) this.#place(new Turn({ task: id, at: created_at }));
  }

  /** Turns stand in the order in which they were sent, so one from before the events stands above those sent since. */
  #place(turn) {
    const later = turn.isEarly ? this.entries.findIndex((one) => one instanceof Turn && !one.isEarly) : -1;
    this.entries.splice(later < 0 ? this.entries.length : later, 0, turn);
    this.#turns.set(turn.task, turn);
    return turn;
  }

  #note(event) {
    const { kind, data } = event;
    if (kind === "frame" && this.#turns.has(data.summary_task)) this.#turns.get(data.summary_task).isSummary = true;
    const undoes = kind === "reverted" && this.entries.find((one) => one.data?.id === data.task)?.kind;
    this.entries.push(undoes ? { ...event, data: { ...data, undoes } } : event);
  }

  /** It stands right below its turn, if that is among the events. */
  #after(task) {
    if (!this.#afterwork.has(task)) {
      this.#afterwork.set(task, new Afterwork(task));
      const below = this.entries.indexOf(this.#turns.get(task)) + 1;
      this.entries.splice(below || this.entries.length, 0, this.#afterwork.get(task));
    }
    return this.#afterwork.get(task);
  }
}

/** What an agent said, did and asked. */
class Work {
  blocks = [];
  #named = new Map();

  constructor(task) {
    this.task = task;
  }

  add({ seq, kind, data }) {
    this.lastSeq = seq;
    const last = this.blocks.at(-1);
    switch (kind) {
      case "task_requeued":
        this.#named.clear();
        if (last?.kind === kind) last.error = data.error;
        else this.blocks.push({ ...data, seq, kind });
        break;
      case "text":
      case "thought":
        if (last?.kind === kind) last.text += data.text;
        else this.blocks.push({ seq, kind, text: data.text });
        break;
      case "text_retracted":
        this.#retract(data.text.length);
        break;
      case "subagent_text": {
        const said = this.#named.get(`${kind} ${data.subagent}`)?.data.text ?? "";
        this.#amend(seq, kind, data.subagent, { text: said + data.text });
        break;
      }
      case "tool_call":
      case "tool_call_update":
        this.#amend(seq, "tool_call", data.id, data);
        break;
      case "permission":
        this.#amend(seq, "tool_call", data.tool_call, { decision: data.decision, reach: data.reach, by: data.decided_by });
        break;
      case "question_opened":
      case "question_closed":
        this.#amend(seq, "question", data.id, data);
        break;
      case "plan":
      case "progress":
        this.#amend(seq, kind, "", data);
        break;
      case "steer":
        if (data.delivery === "joined") this.#join({ ...data, seq, kind });
        break;
      case "repair":
        this.#named.clear();
        this.blocks.push({ ...data, seq, kind });
        break;
      case "attachment":
      case "options_changed":
      case "warning":
      case "child_task":
        this.blocks.push({ ...data, seq, kind });
    }
  }

  /** The agent's answer to a steer can come before its receipt, so what it has said since is moved below. */
  #join(steer) {
    const start = this.blocks.findLastIndex(({ kind }) => kind === "task_requeued" || kind === "repair") + 1;
    const texts = this.blocks.slice(start).filter(({ kind }) => kind === "text");
    const since = [...texts.map(({ text }) => text).join("")].slice(steer.at_char).join("");
    this.#retract(since.length);
    this.blocks.push(steer);
    if (since) this.blocks.push({ seq: `${steer.seq} since`, kind: "text", text: since });
  }

  /** Thoughts may have cut the void text into several blocks. */
  #retract(length) {
    for (const block of this.blocks.filter(({ kind }) => kind === "text").reverse()) {
      const taken = Math.min(length, block.text.length);
      block.text = block.text.slice(0, block.text.length - taken);
      length -= taken;
    }
    this.blocks = this.blocks.filter(({ kind, text }) => kind !== "text" || text);
  }

  /** Later events about one thing change it where it first appeared. */
  #amend(seq, kind, id, fields) {
    const name = `${kind} ${id}`;
    if (!this.#named.has(name)) {
      this.#named.set(name, { seq, kind, data: {} });
      this.blocks.push(this.#named.get(name));
    }
    const block = this.#named.get(name);
    block.data = { ...block.data, ...fields };
  }
}

export class Afterwork extends Work {}

export class Turn extends Work {
  /** Its agent has answered, and what runs now is a check. */
  #isChecking = false;

  /** From the first of its events that is held, if any. */
  constructor({ task, at, kind, data }) {
    super(task);
    this.at = at;
    this.isEarly = kind !== "task_accepted";
    this.cut = this.isEarly && Boolean(kind) && !(kind === "task_started" && data.attempt === 1);
    this.state = this.cut ? "running" : "queued";
  }

  get takesSteering() {
    return this.state === "running" && !this.#isChecking && this.delegate !== GATEWAY;
  }

  get ended() {
    return this.state !== "queued" && this.state !== "running";
  }

  add(event) {
    super.add(event);
    const { seq, kind, data } = event;
    switch (kind) {
      case "task_waiting":
        this.waitsFor = data.message;
        break;
      case "task_started":
        this.state = "running";
        this.waitsFor = null;
        this.#isChecking = false;
        this.delegate = data.delegate;
        break;
      case "task_requeued":
        this.state = "queued";
        break;
      case "task_ended":
        this.state = data.state;
        this.error = data.error;
        break;
      case "usage":
        this.usage = data;
        break;
      case "turn_ended":
        this.#isChecking = true;
        break;
      case "command_started":
        this.blocks.push({ seq, kind: "command", data: { ...data, isCheck: this.#isChecking } });
        break;
      case "command_output":
        this.#amendCommand(seq, data.name, ({ output = "" }) => ({ output: output + data.text }));
        break;
      case "command_ended":
        this.#amendCommand(seq, data.name, () => ({ ended: true, problem: data.problem }));
        break;
      case "check_ended":
        this.#amendCommand(seq, data.name, () => ({ ended: true, isCheck: true, problem: data.problem }));
    }
  }

  /** A schema's check runs no command, and so has no start. */
  #amendCommand(seq, name, changes) {
    let block = this.blocks.findLast(({ kind }) => kind === "command" || kind === "repair");
    if (block?.data?.name !== name) this.blocks.push((block = { seq, kind: "command", data: { name } }));
    block.data = { ...block.data, ...changes(block.data) };
  }
}
