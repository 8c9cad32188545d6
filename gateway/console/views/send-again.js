// The offer to send a message again, when it did not run because the turn before it did not complete.
import { get, post, taskRoute } from "../lib/api.js";
import { useAction, useShared } from "../lib/hooks.js";
import { html } from "../lib/html.js";
import { Trouble } from "../parts/problems.js";

export function SendAgain({ turn, entries, session, after, onSent }) {
  const { me } = useShared();
  const id = `${turn.task}-again`; // the same in every tab, so that it runs once
  const send = useAction(async () => {
    const { skill, input, contract, named, delegate } = await get(taskRoute(turn.task, session.caller));
    await post("tasks", { id, skill, input, contract, delegate: named ? delegate : null, session: session.id, after });
    onSent();
  });
  const canWrite = session.caller === me.name && (session.state !== "closed" || session.closed_reason === "expired");
  if (!canWrite || entries.some(({ task }) => task === id)) return null;
  return html`<${Trouble} problem=${send.problem} />
    <div class="buttons"><button disabled=${send.busy} onClick=${send.run}>Send again</button></div>`;
}
