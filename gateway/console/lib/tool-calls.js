// What a tool call would run or reach. Every field is as the agent sent it, so none has a shape that can be relied on.
import { asText, isObject, spelledOut } from "./format.js";

const quoted = (word) => (/^[\w./=:@%+,-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);

export function commandOf(call) {
  const command = isObject(call?.input) ? call.input.command : null;
  return Array.isArray(command) ? command.map(asText).map(quoted).join(" ") : asText(command);
}

const plain = (value) => asText(value).replace(/[^\w.:[\]-]/gu, spelledOut);

/** Of a request to use the network. All but the ASCII of host names is spelled out, so that no host passes for another. */
export function addressOf(call) {
  if (call?.kind !== "network" || typeof call.input?.host !== "string") return null;
  const host = plain(call.input.host);
  return { host, port: plain(call.input.port), isOdd: host !== call.input.host, isEncoded: /(^|\.)xn--/i.test(host) };
}
