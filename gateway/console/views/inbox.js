import { get, path } from "../lib/api.js";
import { joined, titleOf } from "../lib/format.js";
import { useResource, useShared } from "../lib/hooks.js";
import { html, useLayoutEffect, useRef, useState } from "../lib/html.js";
import { sessionLink } from "../lib/router.js";
import { Empty, Page } from "../parts/basics.js";
import { Contained, Loaded } from "../parts/problems.js";
import { OpenQuestion } from "../parts/question.js";

const HOLD_MS = 600;

export function Inbox() {
  const { inbox } = useShared();
  return html`<${Page} title="Inbox">
    <${Loaded} resource=${inbox}>${(questions) => html`<${Questions} questions=${[...questions].reverse()} />`}<//>
  <//>`;
}

/** Oldest first, so that a new question moves nothing. */
function Questions({ questions }) {
  const held = useHoldAfterRemoval(questions.map(({ id }) => id));
  if (!questions.length) {
    return html`<${Empty} icon="inbox" title="Nothing needs you">
      When an agent asks for permission or an answer, it shows here and in the tab's title. To put one to work, go to <a href="#/sessions">Sessions</a>.
    <//>`;
  }
  return questions.map((question) => {
    const source = html`<${Source} question=${question} />`;
    return html`<${Contained} key=${question.id}><${OpenQuestion} question=${question} source=${source} held=${held} /><//>`;
  });
}

/** When a question goes, the next slides under the finger, and must not take a tap that was meant for the first. */
function useHoldAfterRemoval(ids) {
  const [before, timer] = [useRef([]), useRef()];
  const [held, setHeld] = useState(false);
  useLayoutEffect(() => {
    if (before.current.some((id) => !ids.includes(id))) {
      setHeld(true);
      clearTimeout(timer.current);
      timer.current = setTimeout(() => setHeld(false), HOLD_MS);
    }
    before.current = ids;
  });
  return held;
}

function Source({ question }) {
  const { me } = useShared();
  const { data: session } = useResource(() => get(path`sessions/${question.session}`), [question.session]);
  const facts = joined(session?.project, question.caller !== me.name && `for ${question.caller}`);
  return html`<small class="source clipped">
    <a href=${sessionLink(question.session)}>${titleOf(session ?? { id: question.session })}</a>${facts && ` · ${facts}`}
  </small>`;
}
