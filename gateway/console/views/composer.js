// Where a person writes to a session, or is told why they cannot.
import { path, post, Problem, taskRoute } from "../lib/api.js";
import { useDraft } from "../lib/draft.js";
import { useAction, useShared } from "../lib/hooks.js";
import { html, useLayoutEffect, useRef, useState } from "../lib/html.js";
import { isWritable, recipientOf } from "../lib/recipient.js";
import { packed, withFiles } from "../lib/uploads.js";
import { Select } from "../parts/basics.js";
import { GuardedButton } from "../parts/guarded-button.js";
import { Icon } from "../parts/icons.js";
import { Trouble } from "../parts/problems.js";
import { useCommands } from "./composer-commands.js";
import { DraftFiles, FilePicker, pastedFiles, useDrop } from "./composer-files.js";
import { OptionsButton, OptionsDialog, useStandingOptions } from "./composer-options.js";

const hasKeyboard = () => !matchMedia("(pointer: coarse)").matches;

export function Composer({ session, delegates, unfinished, openDialog, onSent }) {
  const { me } = useShared();
  const running = unfinished[0]?.task;
  const cancel = useAction(() => post(taskRoute(running, session.caller, "/cancel")));
  const stop =
    running &&
    html`<${GuardedButton} class="cancel-turn" subject=${running} aria-label="Cancel turn" disabled=${cancel.busy} onClick=${cancel.run}>
      <${Icon} name="stop" /><span>Cancel turn</span>
    <//>`;
  const instead = (text, dialog) =>
    html`<div class="composer closed">
      <p class="grow muted">${text}</p>
      ${stop}<button onClick=${() => openDialog(dialog)}>${dialog}…</button>
    </div>`;
  let body = html`<${Message} ...${{ session, delegates, unfinished, onSent, stop }} />`;
  if (session.caller !== me.name) body = instead(`Only ${session.caller} can write here. Fork it to carry on.`, "Fork");
  else if (!isWritable(session, me)) body = instead(`This session was ${session.closed_reason}.`, "Resume");
  return html`<${Trouble} problem=${cancel.problem} />${body}`;
}

function Message({ session, delegates, unfinished, onSent, stop }) {
  const { me } = useShared();
  const draft = useDraft(session.id);
  const [chosen, chooseSkill] = useState(session.skill);
  const { skills, skill, isUnserved, takes, offered } = recipientOf(session, delegates, chosen);
  const standing = useStandingOptions(session, unfinished);
  const [choosing, setChoosing] = useState(false);
  const box = useRef();
  const write = (text) => draft.change({ text });
  const commands = useCommands(session.commands, draft.text, write);
  const hasOptions = Object.keys(draft.options).length > 0;
  const working = unfinished.find((turn) => turn.takesSteering);
  const offersSteering = takes("steering") && unfinished.length > 0; // also between turns, or Cancel would slide into its place

  const attach = useAction(async (files) => {
    if (delegates.length && !takes("attachments")) throw new Problem("NOT_ATTACHED", "This delegate takes no files. Put their text in the message.");
    draft.change({ files: await withFiles(draft.files, files, me.body_bytes) });
  });
  const send = useAction(async (request) => {
    await request();
    draft.clear();
    onSent();
    if (hasKeyboard()) box.current?.focus();
  });
  async function queue() {
    const { id, text, options, files, after } = draft.fix({ after: unfinished.at(-1)?.task ?? null });
    const attachments = await Promise.all(files.map(packed));
    await post("tasks", { id, input: text, skill, session: session.id, after, options, attachments });
  }
  function steer() {
    const { id, text, steered } = draft.fix({ steered: working.task });
    return post(path`tasks/${steered}/steer`, { id, input: text });
  }

  const ready = (draft.text.trim() || draft.files.length > 0) && skill && !send.busy && !attach.busy;
  const canSteer = offersSteering && working && !draft.files.length && !hasOptions && !commands.isCommand; // only text can join a turn
  const take = (files) => !send.busy && attach.run(files);
  const dragging = useDrop(take);
  const submit = (event, request = queue) => {
    event.preventDefault();
    if (ready) send.run(request);
  };
  const onKeyDown = (event) => {
    if (event.isComposing) return;
    if (commands.takesKey(event)) return event.preventDefault();
    if (event.key !== "Enter" || event.shiftKey) return;
    if (event.ctrlKey || event.metaKey) submit(event, canSteer ? steer : queue);
    else if (hasKeyboard()) submit(event);
  };
  const onPaste = (event) => {
    const files = pastedFiles(event);
    if (!files.length) return;
    event.preventDefault();
    take(files);
  };
  const remove = (file) => {
    draft.change({ files: draft.files.filter((one) => one !== file) });
    box.current.focus();
  };
  useLayoutEffect(() => {
    box.current.style.height = "auto";
    box.current.style.height = `${box.current.scrollHeight}px`;
  }, [draft.text]);

  const waits = unfinished.length > 0 && ready && `Send queues this behind the turn.${canSteer ? " Steer adds it to the turn now." : ""}`;
  const hint = dragging ? "Drop the files to attach them." : commands.hint || waits;
  return html`<${Trouble} problem=${send.problem} />
    <${Trouble} problem=${attach.problem} />
    <form class="composer ${dragging ? "dropping" : ""}" onSubmit=${(event) => submit(event)}>
      ${commands.menu}
      <small class="hint" role="status">${hint}</small>
      <${DraftFiles} files=${draft.files} onRemove=${remove} />
      <textarea
        ref=${box}
        rows="1"
        aria-label="Message"
        placeholder=${isUnserved ? "No skill is on offer. See Delegates." : `Message ${session.delegate ?? "a delegate"}${session.commands.length ? ", or type / for commands" : ""}`}
        value=${draft.text}
        readOnly=${send.busy}
        onInput=${(event) => write(event.target.value)}
        ...${{ onKeyDown, onPaste, ...commands.attributes }}
      />
      <div class="composer-bar">
        ${takes("attachments") && html`<${FilePicker} onFiles=${take} />`}
        ${takes("options") && html`<${OptionsButton} offered=${offered} layers=${[...standing, draft.options]} onClick=${() => setChoosing(true)} />`}
        ${skills.length > 1 && html`<${Select} aria-label="Skill" value=${skill} choices=${skills} onChoice=${chooseSkill} />`}
        <span class="grow" />
        ${stop}
        ${offersSteering && html`<button type="button" title="Ctrl+Enter" disabled=${!ready || !canSteer} onClick=${(event) => submit(event, steer)}>Steer</button>`}
        <button class="primary" disabled=${!ready}>Send</button>
      </div>
    </form>
    ${choosing &&
    html`<${OptionsDialog} ...${{ offered, standing }} chosen=${draft.options} onChoice=${(options) => draft.change({ options })} onClose=${() => setChoosing(false)} />`}`;
}
