// Loading data into a view, and running what a person asks for.
import { list, newId, now } from "./api.js";
import { createContext, useContext, useEffect, useLayoutEffect, useMemo, useRef, useState } from "./html.js";
import { rest } from "./stream.js";

const RETRY_MS = 2000;
const PAGE_ITEMS = 30;

/** `me`, the signed-in caller, and `inbox`, its open questions. */
export const Shared = createContext();
export const useShared = () => useContext(Shared);

const passesByItself = (problem) => problem?.code === "UNREACHABLE" || problem?.status === 503;

/** The whole gateway is out, rather than the one node that holds a workspace. */
export const isOutage = (problem) => passesByItself(problem) && problem.code !== "NODE_AWAY";

/**
 * Load when `inputs` change, again `every` so many ms while the tab is seen (or `always`), and after an outage.
 * The last data stays until the next has come.
 */
export function useResource(load, inputs, { every, always } = {}) {
  const [state, setState] = useState({});
  const [round, setRound] = useState(0);
  useLayoutEffect(() => {
    const stop = new AbortController();
    (async () => {
      while (!stop.signal.aborted) {
        const next = await load(stop.signal).then(
          (data) => ({ data, problem: null }),
          (problem) => ({ problem }),
        );
        if (stop.signal.aborted) return;
        setState((before) => ({ ...before, ...next }));
        const pause = passesByItself(next.problem) ? RETRY_MS : every;
        if (!pause) return;
        do await rest(pause, stop.signal);
        while (document.hidden && !always && !stop.signal.aborted);
      }
    })();
    return () => stop.abort();
  }, [...inputs, round, every]);
  return { ...state, reload: () => setRound((count) => count + 1) };
}

/** It is loaded again when `options.version` changes. */
export function useList(route, query, options) {
  const [count, setCount] = useState(options?.count ?? PAGE_ITEMS);
  const resource = useResource(() => list(route, query, count), [route, JSON.stringify(query), count, options?.version], options);
  return { ...resource, count, showMore: () => setCount(count + PAGE_ITEMS) };
}

/** `run` ignores a second call while the first is under way. */
export function useAction(act) {
  const [state, setState] = useState({ busy: false });
  const running = useRef(false);
  async function run(...values) {
    if (running.current) return;
    running.current = true;
    setState({ busy: true });
    try {
      await act(...values);
      setState({ busy: false });
    } catch (problem) {
      setState({ busy: false, problem });
    }
    running.current = false;
  }
  return { ...state, run };
}

/** Gives a request an id that stays the same while its fields do, so that sending it again is safe. */
export function useRepeatable() {
  const ids = useMemo(() => new Map(), []);
  return (fields) => {
    const key = JSON.stringify(fields);
    if (!ids.has(key)) ids.set(key, newId());
    return { ...fields, id: ids.get(key) };
  };
}

/** Whether `box` has come within a few screens of view. */
export function useNearness(box, isAlready = false) {
  const [isNear, setNear] = useState(isAlready);
  useLayoutEffect(() => {
    if (isNear) return;
    const options = { root: box.current.closest(".scroller, main"), rootMargin: "150% 0px" };
    const watcher = new IntersectionObserver((seen) => seen.some((one) => one.isIntersecting) && setNear(true), options);
    watcher.observe(box.current);
    return () => watcher.disconnect();
  }, [isNear]);
  return isNear || isAlready;
}

export function useClock(ms) {
  const [, tick] = useState();
  useEffect(() => {
    const timer = setInterval(() => tick({}), ms);
    return () => clearInterval(timer);
  }, [ms]);
  return now();
}
