// The form that an agent asks to have filled in, from the flat schema that ACP allows.
import { asText, isObject, objectsIn, sentence } from "../lib/format.js";
import { html } from "../lib/html.js";
import { Field } from "./basics.js";

const YES_OR_NO = [{ value: true, label: "Yes" }, { value: false, label: "No" }];

function choicesOf(rule) {
  if (rule.type === "boolean") return YES_OR_NO;
  if (Array.isArray(rule.enum)) return rule.enum.map((value) => ({ value, label: asText(value) }));
  const offered = objectsIn(rule.oneOf ?? rule.anyOf).filter((choice) => "const" in choice);
  return offered.map((choice) => ({ value: choice.const, label: asText(choice.title ?? choice.const) }));
}

function fieldsOf(schema) {
  const rules = Object.entries(isObject(schema?.properties) ? schema.properties : {});
  return rules
    .filter(([, rule]) => isObject(rule))
    .map(([name, rule], index) => {
      const many = rule.type === "array";
      const item = many && isObject(rule.items) ? rule.items : rule;
      const required = Array.isArray(schema.required) && schema.required.includes(name);
      const label = asText(rule.title) || sentence(name);
      // An input named by the agent could shadow a property of its form.
      return { name, key: `field-${index}`, rule, item, many, required, label, choices: choicesOf(item) };
    });
}

function valueOf({ key, item, many, required, choices }, entries) {
  const typed = entries.getAll(key).filter((text) => text !== "");
  const texts = many && !choices.length ? typed.flatMap((text) => text.split("\n")).filter(Boolean) : typed;
  const values = texts.map((text) => (choices.length ? choices[text].value : isNumeric(item) ? Number(text) : text));
  if (!many) return values[0];
  return values.length || required ? values : undefined;
}

const isNumeric = (rule) => rule.type === "number" || rule.type === "integer";

export function AnswerForm({ schema, answer }) {
  const fields = fieldsOf(schema);
  const decline = html`<button type="button" onClick=${() => answer({ decision: "deny" })}>Decline</button>`;
  if (fields.length === 1 && fields[0].choices.length && !fields[0].many) {
    const [{ name, rule, choices }] = fields;
    const choice = ({ value, label }) =>
      html`<button class="choice" onClick=${() => answer({ values: { [name]: value } })}>${label}</button>`;
    const about = [rule.title, rule.description].map(asText).filter(Boolean).join(": ");
    return html`${about && html`<p class="muted">${about}</p>`}<div class="buttons">${choices.map(choice)}${decline}</div>`;
  }
  const submit = (event) => {
    event.preventDefault();
    const entries = new FormData(event.currentTarget);
    answer({ values: Object.fromEntries(fields.map((field) => [field.name, valueOf(field, entries)])) });
  };
  return html`<form class="stack" onSubmit=${submit}>
    ${fields.map((field) => html`<${field.choices.length ? Choices : Typed} field=${field} />`)}
    <div class="buttons"><button class="primary">${fields.length ? "Send answer" : "Accept"}</button>${decline}</div>
  </form>`;
}

const labelOf = ({ label, required }) => (required ? label : `${label} (optional)`);

function Choices({ field }) {
  const { key, rule, many, required, choices } = field;
  const choice = ({ value, label }, index) =>
    html`<label class="check">
      <input
        type=${many ? "checkbox" : "radio"}
        name=${key}
        value=${index}
        required=${required && !many}
        defaultChecked=${[rule.default].flat().includes(value)}
      />
      ${label}
    </label>`;
  return html`<fieldset class="field">
    <legend>${labelOf(field)}</legend>
    <div class="checks">${choices.map(choice)}</div>
    ${rule.description && html`<small>${asText(rule.description)}</small>`}
  </fieldset>`;
}

function Typed({ field }) {
  const { key, rule, many, required } = field;
  const shared = { name: key, required, defaultValue: [rule.default].flat().map(asText).join("\n") };
  const bounds = { min: asText(rule.minimum), max: asText(rule.maximum), step: rule.type === "integer" ? 1 : "any" };
  const hint = [asText(rule.description), many && "One on each line."].filter(Boolean).join(" ");
  return html`<${Field} label=${labelOf(field)} hint=${hint}>
    ${isNumeric(rule) ? html`<input type="number" ...${shared} ...${bounds} />` : html`<textarea rows="2" ...${shared} />`}
  <//>`;
}
