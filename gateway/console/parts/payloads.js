// A task's input and output, each of which can be any JSON.
import { asText, excerpt, isObject } from "../lib/format.js";
import { html } from "../lib/html.js";
import { Code, Fold } from "./basics.js";
import { Markdown } from "./markdown.js";

const LONG_CHARS = 1200;

export function Input({ input }) {
  const whole = typeof input === "string" ? html`<p class="verbatim">${input}</p>` : html`<${Code} value=${input} />`;
  return asText(input).length > LONG_CHARS ? html`<${Fold} summary=${excerpt(input)}>${whole}<//>` : whole;
}

export function resultOf(task) {
  const result = task.error ? task.error.partial_output : task.output;
  const fromAgent = isObject(result) && "text" in result && "stop_reason" in result;
  return (fromAgent ? result.text : result) ?? "";
}

export function Output({ task }) {
  const result = resultOf(task);
  if (typeof result !== "string") return html`<${Code} value=${result} />`;
  return result && html`<${Markdown} text=${result} />`;
}
