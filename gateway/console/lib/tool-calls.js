// What a tool call would run or reach. Every field is as the agent sent it, so none has a shape that can be relied on.
import { asText, isObject } from "./format.js";

const quoted = (word) => (/^[\w./=:@%+,-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);

export function commandOf(call) {
  const command = isObject(call?.input) ? call.input.command : null;
  return Array.isArray(command) ? command.map(asText).map(quoted).join(" ") : asText(command);
}

/** Of a sandbox's request to use the network. The gateway makes those itself, and only for hosts in ASCII. */
export const addressOf = (call) => (call?.kind === "network" ? call.input : null);
