// The fields of a form, from the flat schema that ACP allows, and reading what was put in them.
import { asText, isObject, objectsIn, plural, sentence } from "./format.js";
import { exactNumber } from "./json.js";

const YES_OR_NO = [{ value: true, label: "Yes" }, { value: false, label: "No" }];
const WHOLE = /^[-+]?\d+$/;
const DECIMAL = /^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$/i;

export const isNumeric = (rule) => rule.type === "number" || rule.type === "integer";

function choicesOf(rule) {
  if (rule.type === "boolean") return YES_OR_NO;
  if (Array.isArray(rule.enum)) return rule.enum.map((value) => ({ value, label: asText(value) }));
  const offered = objectsIn(rule.oneOf ?? rule.anyOf).filter((choice) => "const" in choice);
  return offered.map((choice) => ({ value: choice.const, label: asText(choice.title ?? choice.const) }));
}

/** A field's entry is its text, or the indexes of its chosen `choices`. It starts as `preset`. */
export function fieldsOf(schema) {
  const rules = Object.entries(isObject(schema?.properties) ? schema.properties : {});
  return rules
    .filter(([, rule]) => isObject(rule))
    .map(([name, rule]) => {
      const many = rule.type === "array";
      const item = many && isObject(rule.items) ? rule.items : rule;
      const required = Array.isArray(schema.required) && schema.required.includes(name);
      const label = asText(rule.title) || sentence(name.replaceAll("_", " "));
      const [choices, defaults] = [choicesOf(item), [rule.default].flat()];
      const preset = choices.length ? [...choices.keys()].filter((index) => defaults.includes(choices[index].value)) : defaults.map(asText).join("\n");
      return { name, rule, item, many, required, label, choices, preset };
    });
}

/** Gives `{value}`, or `{fault}` with what to do about it. An optional field that is blank has neither. */
export function readField({ rule, item, many, required, choices }, entry) {
  const items = choices.length
    ? entry.map((index) => ({ value: choices[index].value }))
    : (many ? entry.split("\n") : [entry]).filter((text) => text.trim()).map((text) => (isNumeric(item) ? readNumber : readText)(item, text));
  if (!items.length && !required) return {};
  if (!many) return items[0] ?? { fault: choices.length ? "Choose one." : "Fill this in." };
  const verb = choices.length ? "Choose" : "Enter";
  if (items.length < rule.minItems) return { fault: `${verb} at least ${rule.minItems}.` };
  if (items.length > (rule.maxItems ?? Infinity)) return { fault: `${verb} at most ${rule.maxItems}.` };
  return items.find(({ fault }) => fault) ?? { value: items.map(({ value }) => value) };
}

function readText({ minLength, maxLength }, text) {
  const { length } = [...text];
  if (length < minLength) return { fault: `Enter at least ${plural(minLength, "character")}.` };
  if (length > (maxLength ?? Infinity)) return { fault: `Enter at most ${plural(maxLength, "character")}; this has ${length}.` };
  return { value: text };
}

const comparable = (text) => (WHOLE.test(text) ? BigInt(text) : DECIMAL.test(text) ? Number(text) : NaN);

function readNumber(rule, typed) {
  const text = typed.trim();
  const [number, least, most] = [comparable(text), asText(rule.minimum), asText(rule.maximum)];
  if (rule.type === "integer" && !WHOLE.test(text)) return { fault: "Enter a whole number, such as 12." };
  if (!WHOLE.test(text) && !Number.isFinite(number)) return { fault: "Enter a number, such as 1.5." };
  if (number < comparable(least)) return { fault: `Enter ${least} or more.` };
  if (number > comparable(most)) return { fault: `Enter ${most} or less.` };
  const value = exactNumber(String(number));
  return value === null ? { fault: "This browser would round so long a number. Answer with the ldp-gateway command." } : { value };
}
