// Writing comments on lines, and sending a review's messages to the agent.
import { post } from "../lib/api.js";
import { linesInWords, messageOf, quoteOf, written } from "../lib/comments.js";
import { plural, revealed } from "../lib/format.js";
import { useRepeatable } from "../lib/hooks.js";
import { html, useState } from "../lib/html.js";
import { recipientOf } from "../lib/recipient.js";
import { go, sessionLink } from "../lib/router.js";
import { Code, Field } from "../parts/basics.js";
import { Dialog } from "../parts/dialog.js";

/** Gives a function that sends a message, and then goes to the conversation. */
export function useTelling(session, delegates) {
  const repeatable = useRepeatable();
  const { skill } = recipientOf(session, delegates);
  return async (input) => {
    await post("tasks", repeatable({ skill, input, session: session.id }));
    go(sessionLink(session.id));
  };
}

/** What is typed is kept at once. `onLeave` is for Escape, and comes before a removal too. */
export function Comment({ comment: { id, path, lines, text }, edits, withQuote, boxRef, onLeave }) {
  const place = withQuote ? `${revealed(path)}, ${linesInWords(lines)}` : `Your comment on ${linesInWords(lines)}`;
  const remove = (event) => {
    onLeave?.(event);
    edits.remove(id);
  };
  const onKeyDown = (event) => event.key === "Escape" && onLeave && (text.trim() ? onLeave(event) : remove(event));
  return html`<div class="comment">
    <header>
      <small class="grow">${place}</small>
      <button type="button" class="quiet" aria-label="Remove the comment on ${linesInWords(lines)}" onClick=${remove}>Remove</button>
    </header>
    ${withQuote && html`<${Code} value=${quoteOf(lines).join("\n")} />`}
    <textarea ref=${boxRef} rows="2" aria-label=${place} placeholder="What should change?" value=${text} onKeyDown=${onKeyDown} onInput=${(event) => edits.write(id, event.target.value)} />
  </div>`;
}

/** It stays at the foot of the review while there are comments to send. */
export function PendingComments({ session, delegates, comments, edits }) {
  const [listed, setListed] = useState(null);
  const tell = useTelling(session, delegates);
  const ready = written(comments);
  const submit = async ({ remark }) => {
    await tell(messageOf(ready, remark));
    edits.clear();
  };
  // By id, so that one does not vanish while its text is being replaced.
  const inDialog = listed?.flatMap((id) => comments.filter((one) => one.id === id));
  return html`${ready.length > 0 &&
    html`<div class="pending-comments">
      <span class="grow"><strong>${plural(ready.length, "comment")}</strong> not sent yet</span>
      <button class="primary" onClick=${() => setListed(ready.map(({ id }) => id))}>Send to the agent…</button>
    </div>`}
    ${listed &&
    html`<${Dialog} title="Send your comments" verb="Send" disabled=${!ready.length} onSubmit=${submit} onClose=${() => setListed(null)}>
      <${Field} label="Anything else" hint="This and the comments go to the agent as one message."><textarea name="remark" rows="2" /><//>
      ${inDialog.map((one) => html`<${Comment} key=${one.id} comment=${one} edits=${edits} withQuote />`)}
    <//>`}`;
}
