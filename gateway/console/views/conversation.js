// A session's live transcript.
import { useAction, useResource, useShared } from "../lib/hooks.js";
import { html, useEffect, useLayoutEffect, useMemo, useRef, useState } from "../lib/html.js";
import { Log } from "../lib/log.js";
import { Afterwork, Turn } from "../lib/transcript.js";
import { Empty } from "../parts/basics.js";
import { Icon } from "../parts/icons.js";
import { Contained, Loaded, Trouble } from "../parts/problems.js";
import { Composer } from "./composer.js";
import { SendAgain } from "./send-again.js";
import { AfterworkView, SessionNote, TurnView } from "./turn.js";

const CHANGES_SESSION = /^(task|question|session)_/;
const NEAR_END_PX = 40;

export function Conversation(props) {
  const { session, reload } = props;
  const { log, opening } = useLog(session, reload);
  const earlier = useAction(() => log.showEarlier());
  const { scroller, atEnd, onScroll, toEnd } = useScrolling(log.events[0]?.seq);
  const { entries } = log.transcript;
  const unfinished = entries.filter((one) => one instanceof Turn && !one.ended);
  const after = unfinished.at(-1)?.task;
  const offer = (turn) =>
    turn.error?.code === "PREREQUISITE_FAILED" && html`<${SendAgain} ...${{ turn, entries, session, after }} onSent=${toEnd} />`;
  const entry = (one) =>
    one instanceof Turn
      ? html`<${Contained} key="task ${one.task}"><${TurnView} turn=${one} caller=${session.caller} />${offer(one)}<//>`
      : one instanceof Afterwork
        ? html`<${Contained} key="after ${one.task}"><${AfterworkView} work=${one} caller=${session.caller} /><//>`
        : html`<${Contained} key=${one.seq}><${SessionNote} event=${one} /><//>`;
  return html`<section class="scroller" aria-label="Transcript" tabindex="0" ref=${scroller} onScroll=${onScroll}>
      <div class="column transcript">
        <${Loaded} resource=${opening}>${() => !entries.length && html`<${Empty} icon="sessions" title="Nothing has been said yet">Send the first message below.<//>`}<//>
        ${log.hasEarlier && html`<button class="centred" disabled=${earlier.busy} onClick=${earlier.run}>Show earlier</button>`}
        ${log.pruned && html`<p class="divider">Earlier events are no longer kept</p>`}
        <${Trouble} problem=${earlier.problem} />
        ${entries.map(entry)}
        <${Trouble} problem=${log.problem} />
      </div>
    </section>
    <div class="column dock">
      ${!atEnd && html`<button class="to-end" onClick=${toEnd}><${Icon} name="down" />Latest</button>`}
      <${Composer} ...${props} running=${unfinished[0]?.task} after=${after} onSent=${toEnd} />
    </div>`;
}

function useLog(session, reloadSession) {
  const { inbox } = useShared();
  const [, redraw] = useState();
  const log = useMemo(() => {
    return new Log(session.id, (events) => {
      redraw({});
      if (events.some(({ kind }) => CHANGES_SESSION.test(kind))) reloadSession();
      if (events.some(({ kind }) => kind.startsWith("question_"))) inbox.reload();
    });
  }, []);
  const opening = useResource(() => log.open(session.head).then(() => true), []);
  useResource(async (signal) => opening.data && log.completeFirstTurn(signal), [opening.data]);
  // A closed session's stream is seldom asked for, so a resume starts it afresh.
  useEffect(() => {
    const stop = new AbortController();
    if (opening.data) log.follow(stop.signal);
    return () => stop.abort();
  }, [opening.data, session.state]);
  return { log, opening };
}

/** Stays at the end as the transcript grows, unless the reader has scrolled up; keeps their place when it grows above. */
function useScrolling(firstSeq) {
  const scroller = useRef();
  const position = useRef({ following: true, top: 0, fromEnd: 0 }).current;
  const [atEnd, setAtEnd] = useState(true);
  const toEnd = () => {
    position.following = true;
    position.top = scroller.current.scrollTop = scroller.current.scrollHeight - scroller.current.clientHeight;
    setAtEnd(true);
  };
  const onScroll = () => {
    const { scrollTop, scrollHeight, clientHeight } = scroller.current;
    const near = scrollHeight - scrollTop - clientHeight < NEAR_END_PX;
    position.following = near || (position.following && scrollTop >= position.top - 1);
    position.top = scrollTop;
    setAtEnd(position.following);
  };
  if (scroller.current) position.fromEnd = scroller.current.scrollHeight - scroller.current.scrollTop;
  useLayoutEffect(() => {
    if (position.following) toEnd();
    else scroller.current.scrollTop = scroller.current.scrollHeight - position.fromEnd;
  }, [firstSeq]);
  useLayoutEffect(() => {
    const growth = new ResizeObserver(() => position.following && toEnd());
    growth.observe(scroller.current);
    growth.observe(scroller.current.firstElementChild);
    return () => growth.disconnect();
  }, []);
  return { scroller, atEnd, onScroll, toEnd };
}
