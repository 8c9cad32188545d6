// A page's list, which Back finds as it was left.
import { useList } from "./hooks.js";
import { useLayoutEffect, useState } from "./html.js";
import { memoryOfPage } from "./trail.js";

export function useKeptList(route, query, options) {
  const [memory] = useState(memoryOfPage);
  const list = useList(route, query, { ...options, count: memory.count });
  memory.count = list.count;
  usePlaceIn(memory, Boolean(list.data));
  return list;
}

/** The place is how far it is scrolled, and for the keyboard, the row that was opened. */
function usePlaceIn(memory, isShown) {
  useLayoutEffect(() => {
    if (!isShown) return;
    const [main, stop] = [document.querySelector("main"), new AbortController()];
    main.scrollTop = memory.top ?? 0;
    [...main.querySelectorAll("a")].find(({ href }) => href === memory.opened)?.focus({ preventScroll: true });
    const note = ({ target }) => Object.assign(memory, { top: main.scrollTop, opened: target.closest("a")?.href ?? memory.opened });
    for (const kind of ["scroll", "click"]) main.addEventListener(kind, note, { signal: stop.signal });
    return () => stop.abort();
  }, [isShown]);
}
