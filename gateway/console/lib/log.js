// The part of a session's log that the page holds: its newest events, and earlier ones on demand.
import { get, path } from "./api.js";
import { follow } from "./stream.js";
import { Transcript } from "./transcript.js";

const OPENING_EVENTS = 200;
const EARLIER_EVENTS = 500;
const MOST_TO_COMPLETE_A_TURN = 5000;

export class Log {
  transcript = new Transcript();
  events = [];
  problem = null;
  /** Retention has taken the log's start. */
  pruned = false;

  constructor(session, onChange) {
    this.session = session;
    this.onChange = onChange;
  }

  get hasEarlier() {
    return !this.pruned && this.events[0]?.seq > 1;
  }

  /** Load the newest events up to `head`, after which `follow` goes on. */
  async open(head) {
    this.#prepend(await this.#before(head + 1, OPENING_EVENTS));
    this.head = head;
  }

  follow(signal) {
    const onEvents = (events) => {
      for (const event of events) {
        this.events.push(event);
        this.transcript.add(event);
      }
      this.head = events.at(-1).seq;
      this.onChange(events);
    };
    const onProblem = (problem) => {
      if (problem === this.problem) return;
      this.problem = problem;
      this.onChange([]);
    };
    return follow(this.session, this.head, { onEvents, onProblem, signal });
  }

  async showEarlier() {
    this.#prepend(await this.#before(this.events[0].seq, EARLIER_EVENTS));
    await this.completeFirstTurn();
  }

  /** An answer comes as many small events, and Markdown that starts midway reads wrongly. */
  async completeFirstTurn(signal) {
    const task = this.events.find((event) => event.task)?.task;
    const begins = (event) => event.task === task && event.kind === "task_accepted";
    if (!task || !this.hasEarlier || this.events.some(begins)) return;
    let found = [];
    while (found.length < MOST_TO_COMPLETE_A_TURN && !found.some(begins)) {
      const stretch = await this.#before((found[0] ?? this.events[0]).seq, EARLIER_EVENTS, false);
      if (signal?.aborted) return;
      if (!stretch.length) break;
      found = [...stretch, ...found];
    }
    this.#prepend(found.slice(Math.max(0, found.findIndex(begins))));
  }

  async #before(seq, count, notePruning = true) {
    const [start, found] = [Math.max(0, seq - 1 - count), []];
    for (let after = start; after < seq - 1; ) {
      const { items } = await get(path`sessions/${this.session}/events`, { after, limit: seq - 1 - after });
      found.push(...items.filter((event) => event.seq < seq));
      after = items.at(-1)?.seq ?? seq;
    }
    if (notePruning && found.length < seq - 1 - start) this.pruned = true;
    return found;
  }

  #prepend(events) {
    const first = this.events[0]?.seq ?? Infinity;
    this.events = [...events.filter((event) => event.seq < first), ...this.events];
    this.transcript = new Transcript();
    this.events.forEach((event) => this.transcript.add(event));
    this.onChange([]);
  }
}
