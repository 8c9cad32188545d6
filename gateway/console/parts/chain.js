// The way that a task took, from whoever sent it to where it ended.
import { joined } from "../lib/format.js";
import { html } from "../lib/html.js";
import { Icon } from "./icons.js";

/** `hops` are the gateways before this one; a lineage starts with this one and goes on toward the producer. */
export function Chain({ task }) {
  const { caller, hops, delegate, provenance, state, attempts } = task;
  const [here, ...later] = provenance?.lineage ?? [];
  const producer = provenance?.produced_by || delegate;
  const model = provenance?.model_version && provenance.model_version !== "unknown" && `model ${provenance.model_version}`;
  const endedHere = task.ended_at && !attempts.length && !provenance;
  const stops = [
    ...(hops.length ? hops.map((name) => ["gateway", name, "Earlier gateway"]) : [["person", caller, "Sent it"]]),
    ["gateway", here?.delegate_id ?? "ldp-gateway", joined("This gateway", endedHere && "it went no further", checkedAt(here))],
    ...later.filter((hop) => hop.delegate_id !== producer).map((hop) => ["gateway", hop.delegate_id, joined("Passed it on", checkedAt(hop))]),
    ...(endedHere ? [] : [["delegates", producer.replace(/^acp:/, ""), joined(fateOf(task), model)]]),
  ];
  const stop = ([icon, name, role]) =>
    html`<li><span class="stop"><${Icon} name=${icon} /></span><div><strong>${name}</strong><small>${role}</small></div></li>`;
  return html`<ol class="card chain ${state}">${stops.map(stop)}</ol>`;
}

const checkedAt = (hop) => hop?.verification_status === "tool_verified" && "checked the work";

function fateOf({ state, error, attempts }) {
  if (state !== "failed") return { queued: "Next in line", running: "Has it now", completed: "Did the work", cancelled: "Was told to stop" }[state];
  if (error.code === "CHECKS_FAILED") return "Its work failed the checks";
  return attempts.at(-1)?.sent === false ? "Could not take it" : "Failed here";
}
