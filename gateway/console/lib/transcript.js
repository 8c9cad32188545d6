// Folding events into what a person reads: a turn for each task, and notes between turns.

const SESSION_NOTES = new Set(["frame", "work_kept", "session_closed", "session_reopened", "warning"]);

export class Transcript {
  entries = [];
  #turns = new Map();

  add(event) {
    if (!event.task || event.kind === "frame") {
      if (SESSION_NOTES.has(event.kind)) this.entries.push(event);
      return;
    }
    if (!this.#turns.has(event.task)) {
      this.#turns.set(event.task, new Turn(event));
      this.entries.push(this.#turns.get(event.task));
    }
    this.#turns.get(event.task).add(event);
  }
}

export class Turn {
  blocks = [];
  #named = new Map();

  constructor({ task, at, kind }) {
    this.task = task;
    this.at = at;
    this.cut = kind !== "task_accepted";
    this.state = this.cut ? "running" : "queued";
  }

  get ended() {
    return this.state !== "queued" && this.state !== "running";
  }

  add({ seq, kind, data }) {
    this.lastSeq = seq;
    const last = this.blocks.at(-1);
    switch (kind) {
      case "task_started":
        this.state = "running";
        this.delegate = data.delegate;
        break;
      case "task_requeued":
        this.state = "queued";
        this.#named.clear();
        if (last?.kind === kind) last.error = data.error;
        else this.blocks.push({ ...data, seq, kind });
        break;
      case "task_ended":
        this.state = data.state;
        this.error = data.error;
        break;
      case "text":
      case "thought":
        if (last?.kind === kind) last.text += data.text;
        else this.blocks.push({ seq, kind, text: data.text });
        break;
      case "tool_call":
      case "tool_call_update":
        this.#amend(seq, "tool_call", data.id, data);
        break;
      case "permission":
        this.#amend(seq, "tool_call", data.tool_call, { decision: data.decision });
        break;
      case "question_opened":
      case "question_closed":
        this.#amend(seq, "question", data.id, data);
        break;
      case "plan":
      case "progress":
        this.#amend(seq, kind, "", data);
        break;
      case "usage":
        this.usage = data;
        break;
      case "warning":
      case "child_task":
        this.blocks.push({ ...data, seq, kind });
    }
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
