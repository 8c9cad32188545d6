// The pages that led to this one, from a list onwards, so that Back returns to each as it was left.

/** Each stop is `{area, id, link}`, and what its view has put in `memory`. A reload keeps all but that. */
let stops = (history.state?.stops ?? []).map((stop) => ({ ...stop, memory: {} }));

export function arrive([area, id], link) {
  if (stops.at(-1)?.link === link) return;
  const isSamePage = (stop) => stop.area === area && stop.id === id;
  const stop = stops.find(isSamePage) ?? { area, id, memory: {} };
  const sibling = stops.findIndex((one) => one.area === area && one.id);
  const before = !id ? [] : sibling < 0 ? stops : stops.slice(0, sibling);
  stops = [...before, Object.assign(stop, { link })];
  history.replaceState({ stops: stops.map(({ area, id, link }) => ({ area, id, link })) }, "");
}

export const backLink = (otherwise) => stops.at(-2)?.link ?? otherwise;

/** Where the current view keeps what it needs to be shown again in the same way. */
export const memoryOfPage = () => stops.at(-1).memory;
