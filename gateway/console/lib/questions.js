// Questions in words, and their place among a turn's blocks.
import { asText, revealed } from "./format.js";
import { addressOf } from "./tool-calls.js";

const WISHES = new Map([
  ["execute", "wants to run a command"],
  ["edit", "wants to change a file"],
  ["delete", "wants to delete"],
  ["move", "wants to move a file"],
  ["read", "wants to read"],
  ["fetch", "wants to fetch"],
  ["network", "wants to use the network"],
]);

export const askerOf = ({ for_operator, delegate }) => (for_operator ? "The gateway" : delegate);
export const wishOf = ({ kind, tool_call }) => (kind === "permission" ? (WISHES.get(tool_call?.kind) ?? "asks for permission") : "has a question");

export function askedInWords({ text, tool_call }) {
  const address = addressOf(tool_call);
  return address ? `Connect to ${address.host}:${address.port}` : revealed(text);
}

/** One word, for a badge. */
export function outcomeOf({ kind, state, answer }) {
  if (state !== "answered") return state;
  if (kind === "input") return answer?.decision === "deny" ? "declined" : "answered";
  return answer?.decision === "deny" ? "denied" : "allowed";
}

export const valuesOf = ({ answer }) => revealed(Object.values(answer?.values ?? {}).flat().map(valueInWords).join(", "));

const valueInWords = (value) => (typeof value === "boolean" ? (value ? "Yes" : "No") : asText(value));

/**
 * The log tells of one request as a tool call, a question, a warning if it was denied, and a steer if there was a reason.
 * This leaves the question, and gives it the tool call as `call`.
 */
export function oncePerRequest(blocks) {
  const questions = blocks.filter(({ kind }) => kind === "question");
  const calls = new Map(blocks.filter(({ kind }) => kind === "tool_call").map(({ data }) => [data.id, data]));
  const askers = new Map(questions.filter(({ data }) => data.tool_call).map((block) => [block.data.tool_call.id, block]));
  let denials = 0;
  return blocks.flatMap((block) => {
    const { kind, data } = block;
    if (kind === "question") {
      denials += data.answer?.decision === "deny" && !data.for_operator;
      return askers.get(data.tool_call?.id) === block ? { ...block, call: calls.get(data.tool_call.id) } : block;
    }
    if (kind === "warning" && block.code === "PERMISSION_DENIED" && denials > 0) {
      denials -= 1;
      return [];
    }
    if (kind === "steer" && questions.some((asked) => asked.data.id === block.question)) return [];
    return kind === "tool_call" && askers.has(data.id) ? [] : block;
  });
}
