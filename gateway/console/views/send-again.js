// The offer to send a message again, when it did not run because the turn before it did not complete.
import { get, path, post, request, taskRoute } from "../lib/api.js";
import { useAction, useShared } from "../lib/hooks.js";
import { html } from "../lib/html.js";
import { isWritable } from "../lib/recipient.js";
import { packed } from "../lib/uploads.js";
import { GuardedButton } from "../parts/guarded-button.js";
import { Trouble } from "../parts/problems.js";

export function SendAgain({ turn, entries, session, after, onSent }) {
  const { me } = useShared();
  const id = `${turn.task}-again`; // the same in every tab, so that it runs once
  const route = (verb) => taskRoute(turn.task, session.caller, verb);
  const fetched = async ({ name, media_type }) => packed({ name, media_type, blob: await (await request(route(path`/attachments/${name}`))).blob() });
  const send = useAction(async () => {
    const { skill, input, contract, options, on_question, verify, candidates, named, delegate, attachments: given } = await get(route());
    const attachments = await Promise.all(given.map(fetched));
    const asBefore = { skill, input, contract, options, on_question, verify, candidates, attachments };
    await post("tasks", { ...asBefore, id, delegate: named && !candidates ? delegate : null, session: session.id, after });
    onSent();
  });
  if (!isWritable(session, me) || entries.some(({ task }) => task === id)) return null;
  return html`<${Trouble} problem=${send.problem} />
    <div class="buttons"><${GuardedButton} subject=${id} disabled=${send.busy} onClick=${send.run}>Send again<//></div>`;
}
