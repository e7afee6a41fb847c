// What users wrote enters the page only as text nodes, or through `plain`.
const byId = (id) => document.getElementById(id);
const runs = JSON.parse(byId("data").textContent);
const COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6a3d9a", "#555555"];
const DASHES = ["solid", "dash", "dot", "dashdot"];
// The buttons are listed, as Plotly's own choice includes one that uploads the chart.
const BUTTONS = ["toImage", "zoom2d", "pan2d", "resetScale2d"];
const CONFIG = { displaylogo: false, responsive: true, modeBarButtons: [BUTTONS] };
runs.forEach((run, i) => Object.assign(run, { colour: COLOURS[i % COLOURS.length], shown: true }));

// Plotly takes some HTML in names.
const plain = (text) => text.replace(/[&<>%]/g, (c) => `&#${c.charCodeAt(0)};`);
const keysOf = (part) => [...new Set(runs.flatMap((run) => Object.keys(part(run))))];
const isDetail = (key) => key.split("/").length > 2;

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}
const make = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const draw = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

async function loadPlotly() {
  const bytes = Uint8Array.from(atob(byId("charts").textContent), (c) => c.charCodeAt(0));
  const source = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  document.head.append(make("script", {}, await new Response(source).text()));
}

// With one loss, train/ce is train/loss again, and the first optimizer's lr/main is lr.
const allCurves = keysOf((run) => run.curves);
function isDuplicate(key) {
  const total = key.startsWith("lr/") ? "lr" : `${key.split("/")[0]}/loss`;
  return key !== total && runs.every((run) => !run.curves[key] || run.curves[key].digest === run.curves[total]?.digest);
}

function showRuns() {
  const settings = keysOf((run) => run.settings);
  const figures = ["step", ...allCurves
    .filter((key) => key.includes("/") && !isDetail(key) && !key.startsWith("time/") && !isDuplicate(key))];
  byId("runs").append(make("tr", {}, make("th", {}, "run"),
    ...settings.map((key) => make("th", { class: "setting" }, key)), ...figures.map((key) => make("th", {}, key))));
  for (const run of runs) {
    const box = make("input", { type: "checkbox", checked: "", style: `accent-color: ${run.colour}` });
    box.onchange = () => { run.shown = box.checked; showCurves(); };
    const last = (key) => run.curves[key]?.values.at(-1);
    const spelt = (value) => (typeof value === "string" ? value : JSON.stringify(value));
    const cells = [
      ...settings.map((key) => spelt(run.settings[key]) ?? "–"),
      ...figures.map((key) => (Number.isInteger(last(key)) ? last(key) : last(key)?.toPrecision(4)) ?? "–"),
    ];
    const mark = run.best_by ? [" ", make("span", { class: "mark" }, `best ${run.best_by}`)] : [];
    byId("runs").append(make("tr", run.best_by ? { class: "best" } : {},
      make("td", {}, make("label", {}, box, " ", run.name), ...mark),
      ...cells.map((text) => make("td", { title: text }, text))));
  }
}

// A metric's details share a chart. Times, duplicates, and counts that stay at zero, show only when asked for.
function chartsFor(filter) {
  const rank = (key) => (key.endsWith("/loss") ? 0 : key.includes("/") ? 1 : 2);
  const isDull = (key) => key.startsWith("time/") || isDuplicate(key) || runs.every((run) => !run.curves[key]?.values.some(Boolean));
  const charts = new Map();
  for (const key of keysOf((run) => run.curves).sort((a, b) => rank(a) - rank(b) || a.localeCompare(b, "en", { numeric: true }))) {
    if (key === "step" || key === "epoch" || (filter ? !key.includes(filter) : isDull(key))) continue;
    const title = isDetail(key) ? `${key.split("/", 2).join("/")}/…` : key;
    charts.set(title, [...(charts.get(title) ?? []), key]);
  }
  return charts;
}

function traceOf(run, key, number, axis) {
  const { steps, epochs, values } = run.curves[key];
  const detail = isDetail(key) ? key.split("/").slice(2).join("/") : "";
  const colour = runs.length === 1 ? COLOURS[number % COLOURS.length] : run.colour;
  return {
    x: axis === "step" ? steps : epochs,
    y: values,
    name: plain(runs.length === 1 ? detail || key : `${run.name} ${detail}`.trim()),
    mode: steps.length > 30 ? "lines" : "lines+markers",
    line: { color: colour, width: 1.6, dash: runs.length === 1 ? "solid" : DASHES[number % DASHES.length] },
    marker: { size: 4 },
  };
}

function showCurves() {
  const axis = byId("axis").value;
  for (const plot of byId("curves").querySelectorAll(".plot")) Plotly.purge(plot);
  const plots = [...chartsFor(byId("filter").value)].map(([title, keys]) => ({ title, keys, plot: make("div", { class: "plot" }) }));
  byId("curves").replaceChildren(...plots.map(({ title, plot }) => make("figure", {}, make("h3", {}, title), plot)));
  for (const { keys, plot } of plots) {
    const traces = runs.filter((run) => run.shown)
      .flatMap((run) => keys.flatMap((key, i) => (run.curves[key] ? [traceOf(run, key, i, axis)] : [])));
    Plotly.newPlot(plot, traces, {
      margin: { l: 50, r: 10, t: 24, b: 35 },
      showlegend: false,
      hovermode: traces.length > 12 ? "closest" : "x unified",
      hoverlabel: { namelength: -1 },
      xaxis: { title: { text: axis, font: { size: 11 } } },
      yaxis: { type: byId("log").checked ? "log" : "linear", hoverformat: ".5~g", exponentformat: "e", minexponent: 4 },
    }, CONFIG);
  }
}

// Each row is a true class, and a cell is shaded by its share of the row.
function matrixOf(labels, matrix) {
  const head = make("tr", {}, make("th", {}, "true ↓  predicted →"), ...labels.map((label) => make("th", { class: "column", title: label }, label)));
  const rows = matrix.map((counts, i) => {
    const total = Math.max(1, counts.reduce((a, b) => a + b));
    return make("tr", {}, make("th", { title: labels[i] }, labels[i]), ...counts.map((count, j) => make("td", {
      style: `background: rgb(0 114 178 / ${count / total}); color: ${count / total > 0.6 ? "white" : count ? "inherit" : "#9aa5b1"}`,
      title: `${(100 * count / total).toFixed(1)}% of ${labels[i]} were predicted as ${labels[j]}`,
    }, count)));
  });
  return make("div", { class: "scrolls" }, make("table", { class: "matrix" }, head, ...rows));
}

function showMedia() {
  const keys = keysOf((run) => run.media);
  byId("media").hidden = keys.length === 0;
  byId("media").append(make("div", { class: "grid" }, ...keys.flatMap((key) => runs.filter((run) => run.media[key]?.length).map((run) => {
    const items = run.media[key];
    const [title, view] = [make("h3"), make("div")];
    const slider = make("input", { type: "range", max: items.length - 1, value: items.length - 1, "aria-label": "step" });
    slider.hidden = items.length === 1;
    slider.oninput = () => {
      const { step, image, text, labels, matrix } = items[slider.value];
      title.textContent = `${key}, step ${step}${runs.length > 1 ? `, ${run.name}` : ""}`;
      view.replaceChildren(matrix ? matrixOf(labels, matrix)
        : image ? make("img", { src: `data:image/png;base64,${image}`, alt: key }) : make("pre", {}, text));
    };
    slider.oninput();
    return make("figure", {}, title, view, slider);
  }))));
}

function showTime() {
  const parts = { step: "computing", data: "waiting for data", eval: "validating", callbacks: "in callbacks", checkpoint: "saving", log: "logging" };
  const rows = runs.map((run) => plain(run.name));
  Plotly.newPlot(byId("time"), Object.entries(parts).map(([part, name], i) => ({
    type: "bar", orientation: "h", name, y: rows, x: runs.map((run) => run.seconds[part] ?? 0), marker: { color: COLOURS[i] },
  })), {
    barmode: "stack",
    height: 110 + 28 * runs.length,
    margin: { t: 30, b: 40, r: 10 },
    legend: { orientation: "h", traceorder: "normal", yanchor: "bottom", y: 1 },
    xaxis: { title: { text: "seconds" }, hoverformat: ".3~g" },
    yaxis: { type: "category", automargin: true, autorange: "reversed" },
  }, CONFIG);
}

// Each node stands one row below the lowest of its inputs.
function graphOf(pipeline) {
  const [width, height, across, down] = [150, 38, 170, 70];
  const nodes = new Map([["batch", { kind: "batch", wires: [], note: `dataset.${pipeline.run.train}` }]]);
  for (const kind of ["model", "loss", "metric"]) {
    for (const [name, table] of Object.entries(pipeline[kind] ?? {})) {
      const wires = Object.entries(table.in ?? {}).map(([port, source]) => ({ from: source.split(".")[0], text: `${source} → ${port}` }));
      nodes.set(name, { kind, wires, note: table.use ?? `same as ${table.same_as}` });
    }
  }
  const rowOf = (node) => (node.row ??= Math.max(-1, ...node.wires.map(({ from }) => rowOf(nodes.get(from)))) + 1);
  const rows = [];
  for (const node of nodes.values()) (rows[rowOf(node)] ??= []).push(node);
  const widest = Math.max(...rows.map((row) => row.length)) + 1;
  rows.forEach((row, y) => row.forEach((node, x) =>
    Object.assign(node, { x: (x + (widest - row.length + 1) / 2) * across, y: y * down + 1 })));

  const svg = draw("svg", { width: widest * across, height: rows.length * down });
  for (const node of nodes.values()) {
    for (const { from, text } of node.wires) {
      const { x, y, row } = nodes.get(from);
      const bow = (node.row - row > 1 ? across * 0.8 : 0) * (node.x + x > widest * across ? 1 : -1);
      const middle = (y + height + node.y) / 2;
      const d = `M${x},${y + height} C${x + bow},${middle} ${node.x + bow},${middle} ${node.x},${node.y}`;
      svg.append(draw("path", { class: "wire", d }, draw("title", {}, text)));
    }
  }
  for (const [name, { kind, note, x, y }] of nodes) {
    svg.append(draw("rect", { class: kind, x: x - width / 2, y, width, height, rx: 6 }),
      draw("text", { x, y: y + 16, "text-anchor": "middle", "font-weight": 600 }, name),
      draw("text", { x, y: y + 31, "text-anchor": "middle" }, note));
  }
  return svg;
}

function showGraphs() {
  const drawn = Map.groupBy(runs.map((run) => ({ run, svg: graphOf(run.pipeline) })), ({ svg }) => svg.outerHTML);
  for (const group of drawn.values()) {
    if (drawn.size > 1) byId("graphs").append(make("h3", {}, group.map(({ run }) => run.name).join(", ")));
    byId("graphs").append(make("div", { class: "scrolls" }, group[0].svg));
  }
}

if (runs.length === 1) document.title = runs[0].name;
showRuns();
showMedia();
showGraphs();
await loadPlotly();
showCurves();
showTime();
for (const id of ["log", "axis", "filter"]) byId(id).oninput = showCurves;
