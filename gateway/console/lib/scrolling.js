// Keeping a reader's place in a transcript.
import { useLayoutEffect, useRef, useState } from "./html.js";

const NEAR_END_PX = 40;
const BY_THE_READER = ["wheel", "pointerdown", "keydown"];

/**
 * Stays at the end as the transcript grows, unless the reader has scrolled up; keeps their place when it grows above.
 * A place that they leave is kept as `memory.reading`, and is where it opens the next time.
 */
export function useScrolling(firstSeq, memory) {
  const scroller = useRef();
  const position = useRef({ following: !memory.reading, returning: memory.reading, top: 0, fromEnd: 0 }).current;
  const [atEnd, setAtEnd] = useState(position.following);
  const turns = () => [...scroller.current.querySelectorAll("[data-task]")];
  const offsetOf = (turn) => turn.getBoundingClientRect().top - scroller.current.getBoundingClientRect().top;
  const toEnd = () => {
    Object.assign(position, { following: true, returning: null });
    position.top = scroller.current.scrollTop = scroller.current.scrollHeight - scroller.current.clientHeight;
    setAtEnd(true);
  };
  const toPlace = ({ task, offset }) => {
    const turn = turns().find(({ dataset }) => dataset.task === task);
    if (turn) scroller.current.scrollTop += offsetOf(turn) - offset;
  };
  const onScroll = () => {
    if (position.returning || !scroller.current) return; // an event can arrive after the view has gone
    const { scrollTop, scrollHeight, clientHeight } = scroller.current;
    const near = scrollHeight - scrollTop - clientHeight < NEAR_END_PX;
    position.following = near || (position.following && scrollTop >= position.top - 1);
    position.top = scrollTop;
    setAtEnd(position.following);
  };
  if (scroller.current) position.fromEnd = scroller.current.scrollHeight - scroller.current.scrollTop;
  useLayoutEffect(() => {
    position.firstSeq = firstSeq;
    if (position.following) toEnd();
    else if (position.returning) toPlace(position.returning);
    else scroller.current.scrollTop = scroller.current.scrollHeight - position.fromEnd;
  }, [firstSeq]);
  useLayoutEffect(() => {
    // Each turn loads its message by itself, so the place is held until the reader moves.
    const growth = new ResizeObserver(() => (position.following ? toEnd() : position.returning && toPlace(position.returning)));
    growth.observe(scroller.current);
    growth.observe(scroller.current.firstElementChild);
    for (const kind of BY_THE_READER) scroller.current.addEventListener(kind, () => (position.returning = null), { passive: true });
    return () => {
      growth.disconnect();
      const turn = !position.following && (turns().findLast((one) => offsetOf(one) <= 0) ?? turns()[0]);
      memory.reading = turn ? { from: position.firstSeq, task: turn.dataset.task, offset: offsetOf(turn) } : null;
    };
  }, []);
  return { scroller, atEnd, onScroll, toEnd };
}
