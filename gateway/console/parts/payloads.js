// A task's input and output, each of which can be any JSON.
import { path, request, taskRoute } from "../lib/api.js";
import { asText, excerpt, isObject, objectsIn, revealed } from "../lib/format.js";
import { useAction, useNearness } from "../lib/hooks.js";
import { html, useRef } from "../lib/html.js";
import { save } from "../lib/save.js";
import { Code, Fold } from "./basics.js";
import { Icon } from "./icons.js";
import { Markdown } from "./markdown.js";
import { Picture } from "./picture.js";
import { Trouble } from "./problems.js";

const LONG_CHARS = 1200;

export function Input({ input }) {
  const whole = typeof input === "string" ? html`<p class="verbatim">${input}</p>` : html`<${Code} value=${input} />`;
  return asText(input).length > LONG_CHARS ? html`<${Fold} summary=${excerpt(input)}>${whole}<//>` : whole;
}

const outputOf = (task) => (task.error ? task.error.partial_output : task.output);
const isFromAgent = (output) => isObject(output) && "text" in output && "stop_reason" in output;

export function resultOf(task) {
  const output = outputOf(task);
  if (task.candidates && output?.candidates) return ""; // a list of them, which `Candidates` shows
  return (isFromAgent(output) ? output.text : output) ?? "";
}

export function Attachments({ task, direction = "output" }) {
  const files = objectsIn(task.attachments).filter((one) => one.direction === direction);
  return files.map((one) => html`<${Attachment} file=${one} task=${task.id} caller=${task.caller} />`);
}

/** It is shown only if its bytes are those of a raster image, whatever type it is given. */
export function Attachment({ file: { name, media_type }, task, caller }) {
  const route = taskRoute(task, caller, path`/attachments/${name}`);
  const download = useAction(async () => save(await (await request(route)).blob(), revealed(name)));
  const box = useRef();
  const isNear = useNearness(box);
  return html`<div class="attachment" ref=${box}>
      ${isNear && html`<${Picture} route=${route} name=${revealed(name)} />`}
      <button disabled=${download.busy} onClick=${download.run}><${Icon} name="download" />Download ${revealed(name)}</button>
      <small class="clipped">${revealed(media_type)}</small>
    </div>
    <${Trouble} problem=${download.problem} />`;
}

export function Output({ task }) {
  const result = resultOf(task);
  if (typeof result !== "string") return html`<${Code} value=${result} />`;
  return result && html`<${Markdown} text=${result} />`;
}
