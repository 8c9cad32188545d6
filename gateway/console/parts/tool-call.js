// What an agent runs or changes. Every field is as the agent sent it, so none has a shape that can be relied on.
import { asText, isObject, joined, objectsIn, reachInWords, revealed } from "../lib/format.js";
import { html } from "../lib/html.js";
import { Badge, Code, Fold } from "./basics.js";
import { Edit } from "./diff.js";
import { Icon } from "./icons.js";

const STATUS_ICONS = new Map([["completed", "check"], ["failed", "cross"], ["background", "clock"]]);

export function ToolCall({ call }) {
  const status = asText(call.status ?? "pending").replace("_", " ");
  const facts = joined(call.subagent && "subagent", asText(call.kind), status === "background" && "goes on after the turn");
  const summary = html`<span class="status" role="img" aria-label=${status}>
      <${Icon} name=${STATUS_ICONS.get(status) ?? "ring"} />
    </span>
    <span class="grow clipped">${revealed(call.title || "Tool call")}</span>
    ${call.decision === "deny" ? html`<${Badge} word="denied" />` : html`<small>${facts}</small>`}`;
  return html`<${Fold} kind="tool" summary=${summary}>
    ${call.by && html`<p class="muted">${call.decision === "deny" ? "Denied" : "Allowed"} by ${call.by}.</p>`}
    ${call.reach && html`<p class="muted">${call.decision === "deny" ? "Denied" : "Allowed"} ${reachInWords(call.reach)}.</p>`}
    <${ToolDetail} call=${call} />
    ${call.output != null && html`<small>Output</small><${Code} value=${call.output} />`}
  <//>`;
}

export function ToolDetail({ call }) {
  const content = objectsIn(call.content);
  const diffs = content.filter((part) => part.type === "diff");
  const paths = objectsIn(call.locations).map((place) => place.path);
  const elsewhere = paths.filter((path) => !diffs.some((diff) => diff.path === path));
  const input = call.input != null && html`<${Input} input=${call.input} />`;
  if (!input && !content.length && !paths.length) return html`<p class="muted">The agent gave no details.</p>`;
  return html`${content.map((part) => html`<${Content} part=${part} />`)}
    ${input && diffs.length ? html`<${Fold} summary="Exact input">${input}<//>` : input}
    ${elsewhere.length > 0 && html`<p class="muted">Files: <code>${elsewhere.map(revealed).join(", ")}</code></p>`}`;
}

function Input({ input }) {
  if (!isObject(input)) return html`<${Code} value=${input} />`;
  const { command, ...others } = input;
  return html`${command != null && html`<${Code} value=${commandLine(command)} />`}
    ${Object.keys(others).length > 0 &&
    html`<dl class="arguments">
      ${Object.entries(others).map(([name, value]) => html`<dt>${revealed(name)}</dt><dd>${revealed(value)}</dd>`)}
    </dl>`}`;
}

function commandLine(command) {
  if (!Array.isArray(command)) return command;
  const quoted = (word) => (/^[\w./=:@%+,-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);
  return command.map(asText).map(quoted).join(" ");
}

function Content({ part }) {
  if (part.type !== "diff") return html`<${Code} value=${part.content?.text ?? part} />`;
  return html`<${Edit} path=${part.path} oldText=${part.oldText} newText=${part.newText} />`;
}
