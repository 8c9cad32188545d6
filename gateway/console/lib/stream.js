// Following the gateway's streams. EventSource cannot send an Authorization header, so this reads them by fetch.
import { path, Problem, request, withQuery } from "./api.js";
import { parseJson } from "./json.js";

const RETRY_MS = 1000;
const REFUSED_RETRY_MS = 5000;
const SILENCE_MS = 60_000;

const isRefusal = (problem) => problem.status >= 400 && problem.status < 500;

/** Gives `onEvents` each of a session's events after `after` once, in order, through any outage, until `signal` aborts. */
export function follow(session, after, { onEvents, onProblem, signal }) {
  return keepReading(() => withQuery(path`sessions/${session}/events`, { after }), {
    onValues(events) {
      onEvents(events);
      after = events.at(-1).seq;
    },
    onProblem: (problem) => (!problem || isRefusal(problem)) && onProblem(problem),
    signal,
  });
}

/**
 * Connects to `route()` again whenever its stream ends. `onProblem` is given null once it flows.
 * A browser has six connections to a host, so a tab that nobody sees holds none, unless `always`.
 */
export async function keepReading(route, { onValues, onProblem, signal, always = false }) {
  while (!signal.aborted) {
    let pause = RETRY_MS;
    if (always || !document.hidden) {
      try {
        for await (const values of connection(route(), signal, always)) {
          if (values.length) onValues(values);
          onProblem(null);
        }
      } catch (problem) {
        if (problem === NOTHING_FOLLOWS || isRefusal(problem)) pause = REFUSED_RETRY_MS;
        if (problem instanceof Problem) onProblem(problem);
      }
    }
    if (!signal.aborted) await rest(pause, signal);
  }
}

const NOTHING_FOLLOWS = new Error("the session is closed, until somebody resumes it");

async function* connection(route, signal, always) {
  const link = new AbortController();
  const drop = () => link.abort();
  signal.addEventListener("abort", drop, { signal: link.signal });
  // A phone that wakes may hold a dead connection, so even one that is always wanted is made afresh then.
  document.addEventListener("visibilitychange", () => !(always && document.hidden) && drop(), { signal: link.signal });
  let silence = setTimeout(drop, SILENCE_MS);
  try {
    const response = await request(route, { accept: "text/event-stream", signal: link.signal });
    if (response.status === 204) throw NOTHING_FOLLOWS;
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    let unfinished = "";
    for (let read; !(read = await reader.read()).done; ) {
      clearTimeout(silence);
      silence = setTimeout(drop, SILENCE_MS);
      const frames = (unfinished + read.value).split("\n\n");
      unfinished = frames.pop();
      yield frames.map(dataOf).filter(Boolean).map(parseJson);
    }
  } catch (problem) {
    if (!link.signal.aborted) throw problem;
  } finally {
    clearTimeout(silence);
    drop();
  }
}

function dataOf(frame) {
  const lines = frame.split("\n").filter((line) => line.startsWith("data:"));
  return lines.map((line) => line.slice("data:".length)).join("\n");
}

/** Ends early when the tab is shown or hidden. */
export function rest(ms, signal) {
  return new Promise((resolve) => {
    const over = new AbortController();
    const wake = () => {
      clearTimeout(timer);
      over.abort();
      resolve();
    };
    const timer = setTimeout(wake, ms);
    document.addEventListener("visibilitychange", wake, { signal: over.signal });
    signal.addEventListener("abort", wake, { signal: over.signal });
  });
}
