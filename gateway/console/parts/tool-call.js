// What an agent runs or changes. Every field is as the agent sent it, so none has a shape that can be relied on.
import { asText, isObject, joined, objectsIn, reachInWords, revealed } from "../lib/format.js";
import { html } from "../lib/html.js";
import { addressOf, commandOf } from "../lib/tool-calls.js";
import { Badge, Code, Fold, Notice } from "./basics.js";
import { Edit } from "./diff.js";
import { Icon } from "./icons.js";

const STATUS_ICONS = new Map([["completed", "check"], ["failed", "cross"], ["background", "clock"]]);
const KINDS = new Map([["execute", "command"], ["switch_mode", "change of mode"], ["think", "thinking"], ["other", ""]]);
const ARGUMENTS = new Map([["cwd", "folder"]]);

/** `verdict` is the word for how a person answered, if one was asked. */
export function ToolCall({ call, verdict = call.decision === "deny" && "denied" }) {
  const status = asText(call.status ?? "pending").replace("_", " ");
  const facts = joined(call.subagent && "subagent", KINDS.get(call.kind) ?? asText(call.kind), status === "background" && "goes on after the turn");
  const title = revealed(call.title || "Tool call");
  const isCommand = title === revealed(commandOf(call));
  const summary = html`<span class="status" role="img" aria-label=${status}>
      <${Icon} name=${STATUS_ICONS.get(status) ?? "ring"} />
    </span>
    <span class="grow clipped ${isCommand ? "is-command" : ""}">${title}</span>
    ${verdict ? html`<${Badge} word=${verdict} />` : html`<small>${facts}</small>`}`;
  return html`<${Fold} kind="tool" summary=${summary}>
    ${call.by && html`<p class="muted">${call.decision === "deny" ? "Denied" : "Allowed"} by ${call.by}.</p>`}
    ${call.reach && html`<p class="muted">${call.decision === "deny" ? "Denied" : "Allowed"} ${reachInWords(call.reach)}.</p>`}
    <${ToolDetail} call=${call} hidesCommand=${isCommand} />
    ${call.output != null && html`<small>Output</small><${Code} value=${call.output} />`}
  <//>`;
}

export function ToolDetail({ call, hidesCommand }) {
  const content = objectsIn(call.content).filter((part) => addsSomething(part, call));
  const diffs = content.filter((part) => part.type === "diff");
  const paths = objectsIn(call.locations).map((place) => place.path);
  const elsewhere = paths.filter((path) => !diffs.some((diff) => diff.path === path));
  const input = call.input != null && html`<${Input} call=${call} hidesCommand=${hidesCommand} />`;
  if (!input && !content.length && !paths.length) return html`<p class="muted">The agent gave no details.</p>`;
  return html`${!diffs.length && input}
    ${content.map((part) => html`<${Content} part=${part} />`)}
    ${input && diffs.length > 0 && html`<${Fold} summary="Exact input">${input}<//>`}
    ${elsewhere.length > 0 && html`<p class="muted">Files: <code>${elsewhere.map(revealed).join(", ")}</code></p>`}`;
}

/** A terminal is only the agent's name for where the output goes, and some agents repeat an argument or the output. */
function addsSomething(part, { input, output }) {
  const text = part.content?.text;
  if (typeof text !== "string") return part.type !== "terminal";
  const shown = [output, ...Object.values(isObject(input) ? input : {})];
  return !shown.includes(text) && !shown.includes(text.replace(/^```\w*\n|\n```$/g, ""));
}

function Input({ call, hidesCommand }) {
  if (!isObject(call.input)) return html`<${Code} value=${call.input} />`;
  const [command, address] = [commandOf(call), addressOf(call)];
  const others = Object.entries(call.input).filter(([name]) => name !== "command" && !(address && (name === "host" || name === "port")));
  return html`${address && html`<${Address} ...${address} />`}
    ${command && !hidesCommand && html`<${Code} value=${command} />`}
    ${others.length > 0 &&
    html`<dl class="arguments ${command ? "beside" : ""}">
      ${others.map(([name, value]) => html`<dt>${ARGUMENTS.get(name) ?? revealed(name)}</dt><dd>${revealed(value)}</dd>`)}
    </dl>`}`;
}

function Address({ host, port }) {
  return html`<p class="address"><span class="host" translate="no">${host}</span> <span class="muted">port ${port}</span></p>
    ${/(^|\.)xn--/.test(host) && html`<${Notice}>A part that starts with xn-- stands for letters outside plain English. It may be made to look like another name.<//>`}`;
}

function Content({ part }) {
  if (part.type !== "diff") return html`<${Code} value=${part.content?.text ?? part} />`;
  return html`<${Edit} path=${part.path} oldText=${part.oldText} newText=${part.newText} />`;
}
