// The small pieces that every view is made of.
import { ago, moment, revealed, sentence } from "../lib/format.js";
import { useClock } from "../lib/hooks.js";
import { html, useState } from "../lib/html.js";
import { setQuery } from "../lib/router.js";
import { backLink } from "../lib/trail.js";
import { Icon } from "./icons.js";

const NAMED_FILES = 12;
const TONES = {
  good: ["completed", "healthy", "up", "added", "allowed", "answered"],
  active: ["running", "working", "merging", "merged", "modified"],
  warn: ["needs an answer", "cooling down", "draining", "unexpected"],
  bad: ["failed", "down", "away", "deleted", "denied", "declined", "used up"],
};

export function Badge({ word }) {
  const tone = Object.keys(TONES).find((name) => TONES[name].includes(word)) ?? "plain";
  return html`<span class="badge ${tone}">${sentence(word)}</span>`;
}

export function SessionBadge({ session: { state, activity, closed_reason } }) {
  const doing = { waiting: "needs an answer", busy: "working", asleep: "idle" }[activity] ?? activity;
  return html`<${Badge} word=${state === "open" ? doing : (closed_reason ?? state)} />`;
}

export function Ago({ at }) {
  return html`<time datetime=${at} title=${moment(at)}>${ago(at, useClock(30_000))}</time>`;
}

export function Page({ title, actions, back, children }) {
  return html`<div class="page">
    <header class="page-head">
      ${back && html`<a class="button quiet square" href=${backLink(back)} aria-label="Back"><${Icon} name="back" /></a>`}
      <h1>${title}</h1>
      ${actions}
    </header>
    ${children}
  </div>`;
}

export function Section({ title, children }) {
  return html`<section class="section"><h2>${title}</h2>${children}</section>`;
}

export function Empty({ icon, title, children }) {
  return html`<div class="empty">
    <${Icon} name=${icon} />
    <h2>${title}</h2>
    <p>${children}</p>
  </div>`;
}

export function Notice({ tone = "warn", children }) {
  return html`<div class="notice ${tone}">${children}</div>`;
}

/** Its content is made only while it is open. */
export function Fold({ summary, open: startsOpen = false, kind = "", children }) {
  const [open, setOpen] = useState(startsOpen);
  return html`<details class="fold ${kind}" open=${open} onToggle=${(event) => setOpen(event.currentTarget.open)}>
    <summary>${summary}</summary>
    ${open && html`<div class="fold-body">${children}</div>`}
  </details>`;
}

export function Code({ value }) {
  return html`<pre class="code">${revealed(value)}</pre>`;
}

export function FileNames({ files }) {
  const scrolls = files.length > NAMED_FILES && { class: "long-list", tabindex: 0, "aria-label": `${files.length} names` };
  return html`<ul ...${scrolls}>${files.map((name) => html`<li><code>${revealed(name)}</code></li>`)}</ul>`;
}

/** Pairs of a name and a value; those with no value are left out. */
export function Facts({ of }) {
  const given = Object.entries(of).filter(([, value]) => value || value === 0);
  return html`<dl class="facts">
    ${given.map(([name, value]) => html`<div><dt>${name}</dt><dd>${value}</dd></div>`)}
  </dl>`;
}

export function Table({ label, columns, rows }) {
  return html`<div class="table" tabindex="0" role="group" aria-label=${label}>
    <table>
      <thead><tr>${columns.map((name) => html`<th scope="col">${name}</th>`)}</tr></thead>
      <tbody>${rows.map((cells) => html`<tr>${cells.map((cell) => html`<td>${cell}</td>`)}</tr>`)}</tbody>
    </table>
  </div>`;
}

export function Meter({ share, tone = "active" }) {
  const width = `${Math.min(1, Math.max(0, share ?? 0)) * 100}%`;
  return html`<span class="meter ${tone}" aria-hidden="true"><span style=${{ width }} /></span>`;
}

export function Field({ label, hint, children }) {
  return html`<div class="field">
    <label><span>${label}</span>${children}</label>
    ${hint && html`<small>${hint}</small>`}
  </div>`;
}

/** `choices` are names, or pairs of a value and its label. */
export function Select({ choices, value, onChoice, ...rest }) {
  const pairs = choices.map((choice) => (Array.isArray(choice) ? choice : [choice, choice]));
  return html`<select value=${value ?? ""} onChange=${(event) => onChoice(event.target.value)} ...${rest}>
    ${pairs.map(([name, label]) => html`<option value=${name}>${label}</option>`)}
  </select>`;
}

/** A choice that is kept in the URL. */
export function Filter({ name, label = sentence(name), query, choices }) {
  const onChoice = (value) => setQuery({ [name]: value });
  return html`<${Select} aria-label=${label} value=${query[name]} choices=${choices} onChoice=${onChoice} />`;
}

export function More({ list }) {
  return list.data.more && html`<button class="centred" onClick=${list.showMore}>Show more</button>`;
}
