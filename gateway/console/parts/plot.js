// A plot over time, as stacked bars or a line, with its figures as a table for those who cannot see it.
import { moment } from "../lib/format.js";
import { useResource } from "../lib/hooks.js";
import { html, useEffect, useRef } from "../lib/html.js";
import { Fold, Table } from "./basics.js";

const HEIGHT = 170;
const WHOLE_STEPS = [0, 1, 2, 3, 4, 5, 6, 7].flatMap((power) => [1, 2, 5].map((step) => step * 10 ** power));
const DARK = matchMedia("(prefers-color-scheme: dark)");

export function Plot(props) {
  const { title, times, series, format, none } = props;
  const box = useRef();
  const { data: library } = useResource(() => import("../vendor/uplot.js"), []);
  const rows = times
    .map((time, index) => [time, ...series.map(({ values }) => values[index])])
    .filter(([, ...values]) => values.some((value) => value !== null));
  useEffect(() => {
    if (!library || !rows.length) return;
    let plot = draw(library.default, box.current, props);
    const recolour = () => {
      plot.destroy();
      plot = draw(library.default, box.current, props);
    };
    const resizing = new ResizeObserver(([{ contentRect }]) => plot.setSize({ width: contentRect.width, height: HEIGHT }));
    resizing.observe(box.current);
    DARK.addEventListener("change", recolour);
    return () => {
      DARK.removeEventListener("change", recolour);
      resizing.disconnect();
      plot.destroy();
    };
  }, [library, times]);
  const cells = ([time, ...values]) => [moment(time * 1000), ...values.map(format)];
  return html`<section class="card plot">
    <h2>${title}</h2>
    ${rows.length
      ? html`<div class="canvas" ref=${box} role="img" aria-label="${title} over time" />
          <${Fold} summary="As a table">
            <${Table} label=${title} columns=${["From", ...series.map(({ label }) => label)]} rows=${rows.map(cells)} />
          <//>`
      : html`<p class="muted">${none}</p>`}
  </section>`;
}

function draw(uPlot, box, { times, series, format, line, whole }) {
  const style = getComputedStyle(box);
  const colour = (name) => style.getPropertyValue(`--${name}`);
  // Bars are stacked by drawing running totals, the tallest first.
  const total = (upTo, index) => series.slice(0, upTo + 1).reduce((sum, { values }) => sum + values[index], 0);
  const layers = series.map((one, upTo) => ({ ...one, tops: one.values.map((value, index) => (value === null ? null : total(upTo, index))) })).reverse();
  const look = (one) =>
    line
      ? { width: 2, spanGaps: true, points: { show: true, size: 5, fill: colour(one.colour) } }
      : { width: 0, fill: colour(one.colour), paths: uPlot.paths.bars({ size: [0.7, 40] }), points: { show: false } };
  const axis = { stroke: colour("muted"), font: `12px ${style.fontFamily}`, ticks: { show: false } };
  const step = times[1] - times[0];
  const tickFormat = times.at(-1) - times[0] > 2 * 86_400 ? { month: "short", day: "numeric" } : { timeStyle: "short" };
  const options = {
    width: box.clientWidth,
    height: HEIGHT,
    cursor: { y: false, drag: { x: false }, points: { show: false } },
    scales: {
      x: { range: [times[0] - step / 2, times.at(-1) + step / 2] },
      y: { range: (_plot, _least, most) => [0, most * 1.1 || 1] },
    },
    axes: [
      { ...axis, size: 26, space: 80, grid: { show: false }, values: (_, ticks) => ticks.map((tick) => new Date(tick * 1000).toLocaleString([], tickFormat)) },
      { ...axis, size: 64, grid: { stroke: colour("line"), width: 1 }, values: (_, ticks) => ticks.map(format), ...(whole && { incrs: WHOLE_STEPS }) },
    ],
    series: [
      { label: "From", value: (_, time) => moment(time && time * 1000) },
      ...layers.map((one) => ({
        label: one.label,
        stroke: colour(one.colour),
        value: (_plot, _top, _series, index) => format(one.values[index]),
        ...look(one),
      })),
    ],
    legend: { markers: { width: 0, fill: (_, index) => colour(layers[index - 1].colour) } },
  };
  return new uPlot(options, [times, ...layers.map(({ tops }) => tops)], box);
}
