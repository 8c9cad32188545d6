// A session's live transcript.
import { useAction, useResource } from "../lib/hooks.js";
import { html, useEffect, useMemo, useState } from "../lib/html.js";
import { Log } from "../lib/log.js";
import { useScrolling } from "../lib/scrolling.js";
import { memoryOfPage } from "../lib/trail.js";
import { Afterwork, Turn } from "../lib/transcript.js";
import { Empty } from "../parts/basics.js";
import { Icon } from "../parts/icons.js";
import { Contained, Loaded, Trouble } from "../parts/problems.js";
import { Composer } from "./composer.js";
import { SendAgain } from "./send-again.js";
import { AfterworkView, SessionNote, TurnView } from "./turn.js";

const CHANGES_SESSION = /^(task_|question_|session_|reverted|updated|pushed)/;

export function Conversation(props) {
  const { session, reload, openDialog } = props;
  const [memory] = useState(memoryOfPage);
  const { log, opening } = useLog(session, reload, memory.reading?.from);
  const earlier = useAction(() => log.showEarlier());
  const { scroller, atEnd, onScroll, toEnd } = useScrolling(log.events[0]?.seq, memory);
  const { entries } = log.transcript;
  const unfinished = entries.filter((one) => one instanceof Turn && !one.ended);
  const after = unfinished.at(-1)?.task;
  const offer = (turn) =>
    turn.error?.code === "PREREQUISITE_FAILED" && html`<${SendAgain} ...${{ turn, entries, session, after }} onSent=${toEnd} />`;
  const entry = (one) =>
    one instanceof Turn
      ? html`<${Contained} key="task ${one.task}"><${TurnView} turn=${one} isBehind=${one !== unfinished[0]} ...${{ session, openDialog }} />${offer(one)}<//>`
      : one instanceof Afterwork
        ? html`<${Contained} key="after ${one.task}"><${AfterworkView} work=${one} caller=${session.caller} /><//>`
        : html`<${Contained} key=${one.seq}><${SessionNote} event=${one} ...${{ session, openDialog }} /><//>`;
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
      <${Composer} ...${props} unfinished=${unfinished} onSent=${toEnd} />
    </div>`;
}

function useLog(session, reloadSession, from) {
  const [, redraw] = useState();
  const log = useMemo(() => {
    return new Log(session.id, (events) => {
      redraw({});
      if (events.some(({ kind }) => CHANGES_SESSION.test(kind))) reloadSession();
    });
  }, []);
  const opening = useResource(() => log.open(session, from).then(() => true), []);
  useResource(async (signal) => opening.data && log.completeTurns(signal), [opening.data]);
  // A closed session's stream is seldom asked for, so a resume starts it afresh.
  useEffect(() => {
    const stop = new AbortController();
    if (opening.data) log.follow(stop.signal);
    return () => stop.abort();
  }, [opening.data, session.state]);
  return { log, opening };
}
