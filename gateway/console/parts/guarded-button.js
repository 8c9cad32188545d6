// The button for whatever must not be done unread. No repeated tap, click or Enter acts on something new through it.
import { html, useLayoutEffect, useMemo, useState } from "../lib/html.js";

// Longer than a double click, and than a held key's wait before it repeats.
const HOLD_MS = 700;

const holds = new Set();
const holdAll = () => holds.forEach((hold) => hold());

/**
 * `subject` is the id of what it acts on. It takes no tap for a moment after that is new, after any such button was tapped,
 * and after one has gone, as the rest may slide under the finger. A tap in that moment starts the moment afresh.
 * It is never `disabled` in the DOM's sense, which would drop the keyboard's focus and hide those taps.
 */
export function GuardedButton({ subject, disabled, onClick, children, ...rest }) {
  const [, redraw] = useState();
  const guard = useMemo(() => ({ held: true }), [subject]);
  useLayoutEffect(() => {
    let timer;
    const set = (held) => {
      guard.held = held;
      redraw({});
    };
    const hold = () => {
      clearTimeout(timer);
      timer = setTimeout(set, HOLD_MS, false);
      set(true);
    };
    holds.add(hold);
    hold();
    return () => {
      clearTimeout(timer);
      holds.delete(hold);
      holdAll();
    };
  }, [guard]);
  const tap = (event) => {
    if (guard.held || disabled) event.preventDefault();
    else onClick?.(event);
    holdAll();
  };
  return html`<button type="button" ...${rest} aria-disabled=${guard.held || Boolean(disabled)} onClick=${tap}>${children}</button>`;
}
