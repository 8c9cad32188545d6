// A task's input and output, each of which can be any JSON.
import { asText, excerpt, isObject, objectsIn, revealed } from "../lib/format.js";
import { html, useState } from "../lib/html.js";
import { save } from "../lib/save.js";
import { Code, Fold, Notice } from "./basics.js";
import { Icon } from "./icons.js";
import { Markdown } from "./markdown.js";

const LONG_CHARS = 1200;

export function Input({ input }) {
  const whole = typeof input === "string" ? html`<p class="verbatim">${input}</p>` : html`<${Code} value=${input} />`;
  return asText(input).length > LONG_CHARS ? html`<${Fold} summary=${excerpt(input)}>${whole}<//>` : whole;
}

const outputOf = (task) => (task.error ? task.error.partial_output : task.output);
const isFromAgent = (output) => isObject(output) && "text" in output && "stop_reason" in output;

export function resultOf(task) {
  const output = outputOf(task);
  return (isFromAgent(output) ? output.text : output) ?? "";
}

export function Attachments({ task }) {
  const output = outputOf(task);
  return isFromAgent(output) && objectsIn(output.attachments).map((one) => html`<${Attachment} file=${one} />`);
}

/** An agent's bytes are never shown, whatever type it gives them. */
export function Attachment({ file: { name, media_type, data } }) {
  const [broken, setBroken] = useState(false);
  const download = () => {
    try {
      save(Uint8Array.from(atob(data), (letter) => letter.charCodeAt(0)), revealed(name));
    } catch {
      setBroken(true);
    }
  };
  return html`<div class="attachment">
      <button onClick=${download}><${Icon} name="download" />Download ${revealed(name)}</button>
      <small class="clipped">${revealed(media_type)}</small>
    </div>
    ${broken && html`<${Notice} tone="bad">This attachment is not valid base64, so it cannot be saved.<//>`}`;
}

export function Output({ task }) {
  const result = resultOf(task);
  if (typeof result !== "string") return html`<${Code} value=${result} />`;
  return result && html`<${Markdown} text=${result} />`;
}
