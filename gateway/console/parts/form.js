// The form that an agent asks to have filled in.
import { asText } from "../lib/format.js";
import { fieldsOf, isNumeric, readField } from "../lib/forms.js";
import { html, useId, useLayoutEffect, useMemo, useRef, useState } from "../lib/html.js";
import { GuardedButton } from "./guarded-button.js";
import { AddReason, denialWith, Reason } from "./reason.js";

export function AnswerForm({ question, answer, busy, isClosed }) {
  const fields = useMemo(() => fieldsOf(question.schema), []);
  const [entries, setEntries] = useState(() => fields.map(({ preset }) => preset));
  const [reason, setReason] = useState(null);
  const [tries, setTries] = useState(0);
  const form = useRef();
  useLayoutEffect(() => showFirstFault(form.current), [tries]);

  const read = fields.map((field, index) => readField(field, entries[index]));
  const submit = (event) => {
    event.preventDefault();
    if (isClosed) return;
    if (read.some(({ fault }) => fault)) setTries(tries + 1);
    else answer({ values: Object.fromEntries(fields.map(({ name }, index) => [name, read[index].value])) });
  };
  const input = (field, index) => {
    const onEntry = (entry) => setEntries((before) => before.map((one, place) => (place === index ? entry : one)));
    const fault = tries > 0 && !isClosed && read[index].fault;
    return html`<${field.choices.length ? Choices : Typed} field=${field} entry=${entries[index]} ...${{ onEntry, fault, isClosed }} />`;
  };
  const button = (label, props) => html`<${GuardedButton} subject=${question.id} disabled=${busy} ...${props}>${label}<//>`;
  const [only] = fields;
  const isOneTap = fields.length === 1 && only.choices.length > 0 && !only.many;
  const about = isOneTap && [only.rule.title, only.rule.description].map(asText).filter(Boolean).join(": ");
  const denial = denialWith(reason);
  return html`<form class="stack" ref=${form} novalidate onSubmit=${submit}>
    ${isOneTap ? about && html`<p class="muted">${about}</p>` : fields.map(input)}
    <${Reason} label="Reason for declining" reason=${reason} onReason=${setReason} readOnly=${isClosed} />
    ${!isClosed &&
    html`<div class="buttons">
      ${isOneTap
        ? only.choices.map(({ value, label }) => button(label, { class: "choice", onClick: () => answer({ values: { [only.name]: value } }) }))
        : button(fields.length ? "Send answer" : "Accept", { class: "primary", type: "submit" })}
      ${button(denial.text ? "Decline with this reason" : "Decline", { onClick: () => answer(denial) })}
      <${AddReason} reason=${reason} onReason=${setReason} />
    </div>`}
  </form>`;
}

function showFirstFault(form) {
  const field = form.querySelector(".field:has(.fault)");
  field?.querySelector("input, textarea").focus({ preventScroll: true });
  field?.scrollIntoView({ block: "center" });
}

const labelOf = ({ label, required }) => (required ? label : `${label} (optional)`);

function Notes({ id, hint, fault }) {
  return (hint || fault) && html`<div id=${id} class="notes">${fault && html`<small class="fault">${fault}</small>`}${hint && html`<small>${hint}</small>`}</div>`;
}

function Choices({ field, entry, onEntry, fault, isClosed }) {
  const { rule, many, required, choices } = field;
  const id = useId();
  const box = (label, checked, next) =>
    html`<label class="check">
      <input type=${many ? "checkbox" : "radio"} name=${id} checked=${checked} disabled=${isClosed} onChange=${() => onEntry(next)} />${label}
    </label>`;
  const toggled = (index) => [...choices.keys()].filter((one) => entry.includes(one) !== (one === index));
  return html`<fieldset class="field" aria-describedby=${id}>
    <legend>${labelOf(field)}</legend>
    <div class="checks">
      ${choices.map(({ label }, index) => box(label, entry.includes(index), many ? toggled(index) : [index]))}
      ${!many && !required && box("No answer", !entry.length, [])}
    </div>
    <${Notes} id=${id} hint=${asText(rule.description)} fault=${fault} />
  </fieldset>`;
}

function Typed({ field, entry, onEntry, fault, isClosed }) {
  const { rule, many, required } = field;
  const id = useId();
  const onInput = (event) => onEntry(event.target.value);
  const shared = { value: entry, onInput, required, readOnly: isClosed, "aria-invalid": Boolean(fault), "aria-describedby": id };
  // A number input would round what is typed, and a phone's number pad has no minus.
  const pad = rule.type === "integer" && rule.minimum >= 0 ? "numeric" : "text";
  return html`<div class="field">
    <label>
      <span>${labelOf(field)}</span>
      ${isNumeric(rule) ? html`<input inputmode=${pad} autocomplete="off" ...${shared} />` : html`<textarea rows="2" ...${shared} />`}
    </label>
    <${Notes} id=${id} hint=${[asText(rule.description), many && "One on each line."].filter(Boolean).join(" ")} fault=${fault} />
  </div>`;
}
