import { html } from "../lib/html.js";

const RING = "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18z";
const SHAPES = {
  inbox: "M3 13l3-8h12l3 8v6H3zM3 13h5l1.5 3h5l1.5-3h5",
  sessions: "M4 5h16v11H10l-4 4v-4H4z",
  tasks: "M4 7l2 2 3-4M4 17l2 2 3-4M13 7h7M13 17h7",
  delegates: "M6 6h12v12H6zM10 10h4v4h-4zM9 3v3M15 3v3M9 18v3M15 18v3M3 9h3M3 15h3M18 9h3M18 15h3",
  usage: "M5 20v-7M12 20V4M19 20V9",
  gateway: "M5 20v-9a7 7 0 0 1 14 0v9M12 14v1",
  person: "M12 4a4 4 0 1 0 0 8 4 4 0 0 0 0-8zM5 20c1-6 13-6 14 0",
  bell: "M5 17h14l-2-3v-4a5 5 0 0 0-10 0v4zM10 20h4",
  check: "M5 12.5l4.5 4.5L19 7.5",
  cross: "M6 6l12 12M18 6L6 18",
  ring: RING,
  clock: `${RING}M12 7v5l3 2`,
  plus: "M12 5v14M5 12h14",
  back: "M15 5l-7 7 7 7",
  down: "M12 5v14M6 13l6 6 6-6",
  download: "M12 4v11M7 11l5 5 5-5M5 20h14",
  up: "M12 19V5M6 11l6-6 6 6",
  undo: "M9 14L4 9l5-5M4 9h10a5.5 5.5 0 0 1 0 11h-3",
  fork: "M7 4v4a3 3 0 0 0 3 3h4a3 3 0 0 0 3-3V4M12 11v9",
  clip: "M19 11l-7.5 7.5a4.6 4.6 0 0 1-6.5-6.5l7.5-7.5a3.1 3.1 0 0 1 4.4 4.4l-7.4 7.4a1.5 1.5 0 0 1-2.2-2.2L14 7.5",
  page: "M6 3h8l4 4v14H6zM14 3v4h4",
  sliders: "M4 8h9M17 8h3M15 5.5v5M4 16h3M11 16h9M9 13.5v5",
  stop: "M7 7h10v10H7z",
  unfold: "M8 8l4-4 4 4M8 16l4 4 4-4M5 12h14",
  more: "M5 11.5v1M12 11.5v1M19 11.5v1",
};

export function Icon({ name }) {
  return html`<svg class="icon icon-${name}" viewBox="0 0 24 24" aria-hidden="true"><path d=${SHAPES[name]} /></svg>`;
}
