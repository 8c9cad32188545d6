// The part of a session's log that the page holds: its newest events, and earlier ones on demand.
import { all, get, path } from "./api.js";
import { follow } from "./stream.js";
import { Transcript } from "./transcript.js";

const OPENING_EVENTS = 200;
const EARLIER_EVENTS = 500;
const MOST_TO_COMPLETE_TURNS = 5000;

export class Log {
  transcript = new Transcript();
  events = [];
  problem = null;
  /** Retention has taken the log's start. */
  pruned = false;
  /** The tasks that were queued at the opening, oldest first. One may have no event among those held. */
  #queued = [];

  constructor(session, onChange) {
    this.session = session;
    this.onChange = onChange;
  }

  get hasEarlier() {
    return !this.pruned && this.events[0]?.seq > 1;
  }

  /** Load the newest events, or those `from` a seq, up to the session's head. `follow` goes on after that. */
  async open({ head, activity }, from = head) {
    const count = Math.max(OPENING_EVENTS, head + 1 - from);
    const mayMissTasks = head > count && (activity === "busy" || activity === "waiting");
    const [events, queued] = await Promise.all([
      this.#before(head + 1, count),
      mayMissTasks ? all("tasks", { session: this.session, state: "queued" }) : [],
    ]);
    this.#queued = queued.reverse();
    this.#prepend(events);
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
    await this.completeTurns();
  }

  /**
   * An answer comes as many small events, and Markdown that starts midway reads wrongly. So go back to where every turn that is held
   * was accepted. A queued one was accepted in the middle of another, which is then held too.
   */
  async completeTurns(signal) {
    const [cut, found] = [new Set(), []];
    const note = ({ task, kind }) => task && (kind === "task_accepted" ? cut.delete(task) : cut.add(task));
    this.events.toReversed().forEach(note);
    while (this.hasEarlier && cut.size && found.length < MOST_TO_COMPLETE_TURNS) {
      const stretch = await this.#before((found.at(-1) ?? this.events[0]).seq, EARLIER_EVENTS, false);
      if (signal?.aborted) return;
      if (!stretch.length) break;
      while (cut.size && stretch.length) {
        found.push(stretch.pop());
        note(found.at(-1));
      }
    }
    if (found.length) this.#prepend(found.reverse());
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
    this.#queued.forEach((task) => this.transcript.expect(task));
    this.onChange([]);
  }
}
