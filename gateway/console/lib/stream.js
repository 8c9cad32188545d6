// Following a session's events. EventSource cannot send an Authorization header, so this reads the stream by fetch.
import { path, request, withQuery } from "./api.js";

const RETRY_MS = 1000;
const CLOSED_RETRY_MS = 5000;
const SILENCE_MS = 60_000;

/** Gives `onEvents` each event after `after` once, in order, through any outage, until `signal` aborts. */
export async function follow(session, after, { onEvents, onProblem, signal }) {
  while (!signal.aborted) {
    let pause = RETRY_MS;
    // A browser has six connections to a host, so a tab that nobody sees holds none.
    if (!document.hidden) {
      try {
        for await (const events of connection(session, after, signal)) {
          if (events.length) onEvents(events);
          after = events.at(-1)?.seq ?? after;
          onProblem(null);
        }
      } catch (problem) {
        if (problem === NOTHING_FOLLOWS) pause = CLOSED_RETRY_MS;
        else if (problem.status >= 400 && problem.status < 500) onProblem(problem);
      }
    }
    await rest(pause, signal);
  }
}

const NOTHING_FOLLOWS = new Error("the session is closed, until somebody resumes it");

async function* connection(session, after, signal) {
  const link = new AbortController();
  const drop = () => link.abort();
  signal.addEventListener("abort", drop, { signal: link.signal });
  document.addEventListener("visibilitychange", drop, { signal: link.signal });
  let silence = setTimeout(drop, SILENCE_MS);
  try {
    const route = withQuery(path`sessions/${session}/events`, { after });
    const response = await request(route, { accept: "text/event-stream", signal: link.signal });
    if (response.status === 204) throw NOTHING_FOLLOWS;
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    let unfinished = "";
    for (let read; !(read = await reader.read()).done; ) {
      clearTimeout(silence);
      silence = setTimeout(drop, SILENCE_MS);
      const frames = (unfinished + read.value).split("\n\n");
      unfinished = frames.pop();
      yield frames.map(dataOf).filter(Boolean).map((data) => JSON.parse(data));
    }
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
