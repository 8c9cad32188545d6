// The open questions, kept current by the gateway's stream. One tab reads that stream and tells the others.
import { all } from "./api.js";
import { useResource } from "./hooks.js";
import { useEffect, useState } from "./html.js";
import { currentPass } from "./pass.js";
import { keepReading } from "./stream.js";

// Only https and localhost have locks. Elsewhere each tab reads the stream while it is seen, and looks now and then while not.
const UNSHARED_LOOK_MS = 30_000;

/**
 * A resource of the open questions, newest first. `pushed` is the stream's last word, and `streamProblem` why it has stopped.
 * `isReader` is true in the tab that read it.
 */
export function useInbox() {
  const [news, setNews] = useState({});
  useEffect(() => {
    const stop = new AbortController();
    watch((changes) => setNews((before) => ({ ...before, ...changes })), stop.signal);
    return () => stop.abort();
  }, []);
  const { open_questions: count, questions: ids } = news.pushed ?? {};
  const every = navigator.locks && !news.streamProblem ? null : UNSHARED_LOOK_MS;
  return { ...useResource(() => all("questions", { state: "open" }), [count, String(ids)], { every, always: true }), ...news };
}

function watch(onNews, signal) {
  const name = `inbox ${location.pathname} ${currentPass().slice(-8)}`;
  const tabs = new BroadcastChannel(name);
  tabs.onmessage = ({ data }) => onNews({ ...data, isReader: false });
  signal.addEventListener("abort", () => tabs.close());
  const read = (until, always) => {
    let troubled = true; // as the tab that read before may have been
    const tell = (news) => {
      if (until.aborted) return;
      onNews({ ...news, isReader: true });
      tabs.postMessage(news);
    };
    const onProblem = (problem) => {
      if (problem || troubled) tell({ streamProblem: problem && { ...problem, message: problem.message } });
      troubled = Boolean(problem);
    };
    return keepReading(() => "inbox", { onValues: (states) => tell({ pushed: states.at(-1) }), onProblem, signal: until, always });
  };
  if (navigator.locks) inOneTab(name, read, signal);
  else read(signal, false);
}

/** The tab that was seen last does the work, since a browser may freeze the others. When it goes, another takes over. */
function inOneTab(name, work, signal) {
  let term, isWorking;
  function stand(steal) {
    term?.abort();
    term = new AbortController();
    isWorking = steal;
    const until = term.signal;
    const granted = () => {
      isWorking = true;
      return work(until, true);
    };
    navigator.locks.request(name, steal ? { steal } : { signal: until }, granted).catch((error) => {
      if (until.aborted) return;
      if (error.name === "AbortError") stand(false);
      else granted(); // blocked storage takes locks with it
    });
  }
  const takeOver = () => !isWorking && !document.hidden && stand(true);
  addEventListener("focus", takeOver, { signal });
  document.addEventListener("visibilitychange", takeOver, { signal });
  signal.addEventListener("abort", () => term.abort());
  stand(true);
}
