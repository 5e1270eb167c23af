// Draws the report from the JSON in the page. Users' text goes in only as text nodes. Times are nanoseconds.
"use strict";
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("figures").textContent);
const sum = (values) => values.reduce((total, value) => total + value, 0);
const most = (values) => values.reduce((top, value) => Math.max(top, value), 0);
const color = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
const ACTIVITY_COLORS = ["python", "threads", "ops", "kernels", "input", "tracing", "compiling"];
const PART_COLORS = ["kernels", "python", "input", "compiling"];

function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children);
  return element;
}

function duration(time, digits = 3) {
  const [unit, scale] = [["s", 1e9], ["ms", 1e6], ["µs", 1e3]].find(([, size]) => time >= size * 0.9995) ?? ["ns", 1];
  const count = time / scale;
  return `${count >= 999.5 ? Math.round(count) : count.toPrecision(digits)} ${unit}`;
}
const percent = (share) => `${(100 * share).toFixed(1)}%`;
const megabytes = (size) => (size >= 1e10 ? `${(size / 1e9).toFixed(1)} GB` : `${Math.round(size / 1e6)} MB`);
const speed = (rate) => (rate ? `${rate[0].toFixed(rate[0] >= 10 ? 0 : rate[0] >= 1 ? 1 : 2)} ${rate[1]}` : "");
const where = (place) => (place ? `${place[2]}:${place[1]}` : "");

function bar(shares, colors, className = "") {
  return make("div", `bar ${className}`, ...shares.map((share, at) => {
    const piece = make("i");
    piece.style.cssText = `width: ${100 * Math.min(share, 1)}%; background: var(--${colors[at]})`;
    return piece;
  }));
}

function showTip(event, title, facts = []) {
  const tip = byId("tip");
  tip.hidden = title === undefined;
  if (tip.hidden) return;
  tip.replaceChildren(make("b", "", title), ...facts.map(([name, value]) => make("div", "", make("span", "", name), value)));
  tip.style.left = "0";
  tip.style.left = `${Math.max(4, Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 20))}px`;
  const below = event.clientY + 16;
  tip.style.top = `${below + tip.offsetHeight > innerHeight ? event.clientY - tip.offsetHeight - 10 : below}px`;
}
const named = (names, times) => names.map((name, at) => [name, times[at]]).filter(([, time]) => time >= 1)
  .map(([name, time]) => [name, duration(time)]);

// ---- The headline and the division of time.

function drawSummary() {
  const { peak, typicalStep: step } = data;
  byId("machine").textContent = `${new Date(data.epoch).toLocaleString()} · measured peak on ${peak.threads} ` +
    `thread${peak.threads > 1 ? "s" : ""}: ${Math.round(peak.flops / 1e9)} GFLOP/s, ` +
    `${Math.round(peak.cache / 1e9)} GB/s in cache, ${Math.round(peak.memory / 1e9)} GB/s from memory`;
  const figures = [["Wall time", duration(data.length)]];
  if (step) figures.push(["Steps", data.stepCount], ["Typical step", duration(sum(step))]);
  figures.push(["Peak memory", megabytes(most(data.memory.map(([, size]) => size)))]);
  byId("headline").append(...figures.map(([name, value]) => make("div", "", make("dt", "", name), make("dd", "", value))));
  byId("warnings").append(...data.warnings.map((text) => make("li", "", text)));

  const columns = step ? [data.activities, step] : [data.activities];
  const heads = ["whole run", "typical step"].slice(0, columns.length).map((name) => make("th", "", name));
  heads.forEach((head) => (head.colSpan = 2));
  const order = data.activities.map((_, at) => at).filter((at) => at !== 1 || data.activities[at] > 0)
    .sort((one, other) => data.activities[other] - data.activities[one]);
  byId("activities").append(make("tr", "", make("th"), ...heads), ...order.map((at) => {
    const dot = make("i", "dot");
    dot.style.background = `var(--${ACTIVITY_COLORS[at]})`;
    const row = make("tr", "", make("td", "", dot, data.activityNames[at]), ...columns.flatMap((times) => {
      const share = times[at] / (sum(times) || 1);
      return [make("td", "wide", bar([share], [ACTIVITY_COLORS[at]], "track")), make("td", "figure", percent(share))];
    }));
    row.title = columns.map((times, column) => `${heads[column].textContent}: ${duration(times[at])}`).join("\n");
    return row;
  }));
}

// ---- Canvases.

const view = { start: 0, end: data.length };
const FONT = "11px system-ui, sans-serif";

function context(canvas, height) {
  if (height) canvas.style.height = `${height}px`;
  const width = canvas.clientWidth;
  canvas.width = width * devicePixelRatio;
  canvas.height = canvas.clientHeight * devicePixelRatio;
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = FONT;
  pen.textBaseline = "middle";
  return [pen, width, canvas.clientHeight];
}

function ticks(low, high, count) {
  const rough = (high - low) / Math.max(count, 1), power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough), found = [];
  for (let at = Math.ceil(low / step); at * step <= high; at++) found.push(at * step);
  return found;
}
const tickName = (time) => (time ? duration(time, 5).replace(/(\.\d*?)0* /, "$1 ").replace(". ", " ") : "0");

const AXIS = 50, FOOT = 18;

// Draws the grid of a chart, and returns the map from a value to its height.
function grid(pen, width, height, top, name) {
  const y = (value) => height - FOOT - (value / top) * (height - FOOT - 8);
  pen.textAlign = "right";
  for (const value of ticks(0, top, 4)) {
    pen.fillStyle = color("rule");
    pen.fillRect(AXIS, Math.round(y(value)), width - AXIS, 1);
    pen.fillStyle = color("quiet");
    pen.fillText(value ? name(value) : "0", AXIS - 6, y(value));
  }
  pen.textAlign = "center";
  return y;
}

const stepLength = ([start, end]) => end - start;
const stepsByLength = [...data.steps].sort((one, other) => stepLength(one) - stepLength(other));

// Many steps share a column of the chart, which shows the longest of them.
function stepColumns() {
  const each = Math.ceil(data.steps.length / Math.max((byId("steps").clientWidth - AXIS) / 3, 1)), columns = [];
  data.steps.forEach((step, at) => {
    const column = Math.floor(at / each);
    if (!(column in columns) || stepLength(step) > stepLength(data.steps[columns[column]])) columns[column] = at;
  });
  return columns;
}

function drawSteps() {
  const [pen, width, height] = context(byId("steps"));
  if (!data.steps.length) {
    Object.assign(pen, { textAlign: "center", fillStyle: color("quiet") });
    pen.fillText("No function recurs, and no Trace has a step_num.", width / 2, height / 2);
    return;
  }
  const top = Math.min(1.05 * stepLength(stepsByLength.at(-1)), 2.5 * sum(data.typicalStep)) || 1;
  const y = grid(pen, width, height, top, tickName), columns = stepColumns(), each = (width - AXIS) / columns.length;
  const colors = ACTIVITY_COLORS.map(color);
  columns.forEach((at, column) => {
    const [start, end, spent] = data.steps[at], scale = Math.min(1, top / (end - start));
    let below = 0;
    for (const activity of [3, 2, 1, 0, 4, 5, 6]) {
      const above = below + spent[activity] * scale;
      pen.fillStyle = colors[activity];
      pen.fillRect(AXIS + column * each, y(above), each - Math.min(each / 5, 6), y(below) - y(above));
      below = above;
    }
  });
  pen.fillStyle = color("quiet");
  for (const at of ticks(0, data.steps.length * 0.96, Math.min(5, data.steps.length * 0.9))) {
    pen.fillText(at, AXIS + ((at + 0.5) / data.steps.length) * (width - AXIS), height - 7);
  }
}

function drawMemory() {
  const [pen, width, height] = context(byId("memory"));
  const y = grid(pen, width, height, 1.08 * most(data.memory.map(([, size]) => size)), megabytes);
  const x = (time) => AXIS + (Math.min(time, data.length) / data.length) * (width - AXIS);
  for (const time of ticks(0, data.length * 0.95, 5)) pen.fillText(tickName(time), x(time), height - 7);
  pen.beginPath();
  for (const [time, size] of data.memory) pen.lineTo(x(time), y(size));
  Object.assign(pen, { strokeStyle: color("ops"), fillStyle: color("ops"), lineWidth: 1.75, lineJoin: "round" });
  pen.stroke();
  pen.lineTo(width, y(0));
  pen.lineTo(AXIS, y(0));
  pen.globalAlpha = 0.16;
  pen.fill();
  if (view.end - view.start < data.length) {
    const across = Math.max(x(view.end) - x(view.start), 2);
    Object.assign(pen, { fillStyle: color("accent"), globalAlpha: across > 6 ? 0.22 : 0.8 });
    pen.fillRect(x(view.start), 4, across, height - FOOT - 4);
  }
}

// ---- The timeline.

const NAMES = 180, RULER = 20, LANE = 19, PADDING = 4, DEEPEST = 24;
const KIND_COLORS = {
  step: "#41506a", trace: "#41506a", call: "#66778f", launch: "#8493aa", device: "#8493aa", xla: "#8493aa",
  wait: "#8493aa", python: "#c2901c",
  input: "#e5594a", stage: "#e0793f", tracing: "#c868b9", compiling: "#7c5fd6",
};
const hash = (text) => [...text].reduce((total, letter) => (total * 31 + letter.codePointAt(0)) % 9973, 7);

function labelColor({ kind, name, type, facts }) {
  if (kind === "op") return `hsl(${160 + (hash(type) % 32)} 66% ${31 + (hash(type) % 9)}%)`;
  if (kind === "scope") return `hsl(${232 + (hash(name) % 40)} 36% ${54 + (hash(name) % 9)}%)`;
  if (kind !== "kernel") return KIND_COLORS[kind] ?? "#66778f";
  return `hsl(${(facts.flops ? 214 : 197) + (hash(name) % 12)} 72% ${(facts.flops ? 44 : 48) + (hash(name) % 11)}%)`;
}
for (const label of data.timeline.labels) label.color = labelColor(label);

const rows = data.timeline.rows.map(({ name, spans: numbers }) => {
  const row = { name, spans: [], lanes: [], top: 0, depth: 0 };
  for (let at = 0, start = 0; at < numbers.length; at += 5) {
    const [label, after, length, depth, notes] = numbers.slice(at, at + 5);
    start += after;
    const span = { label: data.timeline.labels[label], start, end: start + length, notes, links: [], row, depth };
    row.spans.push(span);
    if (depth <= DEEPEST) (row.lanes[depth] ??= []).push(span);
  }
  return row;
});
for (const [row, at, otherRow, otherAt] of data.timeline.links) {
  const link = [rows[row].spans[at], rows[otherRow].spans[otherAt]];
  link.forEach((span) => span.links.push(link));
}
let hovered = null;

// The place in a lane of the first span that ends after `time`.
function firstAfter(lane, time) {
  let low = 0, high = lane.length;
  while (low < high) {
    const middle = (low + high) >> 1;
    if (lane[middle].end > time) high = middle; else low = middle + 1;
  }
  return low;
}

const topOf = ({ row, depth }) => row.top + PADDING + Math.min(depth, row.depth - 1) * LANE;
const shownLanes = () => rows.flatMap((row) => row.lanes.slice(0, row.depth).filter(Boolean));

// A row is as deep as what is in view. While the view is moved by hand it only grows, so that rows do not jump.
function layOut() {
  let top = RULER;
  for (const row of rows) {
    const deepest = row.lanes.findLastIndex((lane) => lane?.[firstAfter(lane, view.start)]?.start < view.end);
    Object.assign(row, { top, depth: Math.max(row.depth, deepest + 1) });
    if (row.depth) top += row.depth * LANE + 2 * PADDING;
  }
  return top;
}

function fitted(pen, text, room) {
  const width = pen.measureText(text).width;
  return width <= room ? text : `${text.slice(0, Math.max(Math.floor((text.length * room) / width) - 2, 0))}…`;
}

function drawTimeline() {
  const [pen, width, height] = context(byId("timeline"), Math.max(layOut(), 60));
  const scale = (width - NAMES) / (view.end - view.start), x = (time) => NAMES + (time - view.start) * scale;
  const sought = byId("find").value.toLowerCase();
  rows.filter((row) => row.depth).forEach((row, at) => {
    pen.fillStyle = color(at % 2 ? "card" : "wash");
    pen.fillRect(0, row.top, width, row.depth * LANE + 2 * PADDING);
    pen.fillStyle = color("ink");
    pen.fillText(fitted(pen, row.name, NAMES - 14), 8, row.top + PADDING + LANE / 2);
  });
  for (const time of ticks(0, view.end - view.start, width / 130)) {
    pen.fillStyle = color("rule");
    pen.fillRect(Math.round(NAMES + time * scale), 2, 1, height);
    pen.fillStyle = color("quiet");
    pen.fillText(time ? (view.start ? "+" : "") + tickName(time) : tickName(view.start), NAMES + time * scale + 5, 9);
  }
  pen.beginPath();
  pen.rect(NAMES, RULER, width, height);
  pen.clip();
  for (const lane of shownLanes()) {
    for (let at = firstAfter(lane, view.start); at < lane.length && lane[at].start < view.end;) {
      const span = lane[at], left = Math.max(x(span.start), NAMES - 4), across = Math.min(x(span.end), width + 4) - left;
      pen.globalAlpha = sought && !span.label.name.toLowerCase().includes(sought) ? 0.15 : 1;
      pen.fillStyle = span.label.color;
      if (across < 4) {
        pen.fillRect(left, topOf(span), Math.max(across - 0.4, 0.7), LANE - 2);
      } else {
        pen.beginPath();
        pen.roundRect(left, topOf(span), across - 0.8, LANE - 2, 2.5);
        pen.fill();
      }
      if (across > 30) {
        const { step_num: number } = data.timeline.notes[span.notes], from = Math.max(left, NAMES) + 4;
        const own = span.label.kind === "op" ? span.label.name.split("/").at(-1) : span.label.name;
        const name = number === undefined ? own : `${own} ${number}`;
        pen.fillStyle = "#fff";
        pen.fillText(fitted(pen, name, left + across - from - 3), from, topOf(span) + LANE / 2 - 0.5);
      }
      // Of the spans within one pixel, one is enough.
      at = across < 0.7 ? Math.max(at + 1, firstAfter(lane, span.end + 0.7 / scale)) : at + 1;
    }
  }
  if (!hovered) return;
  Object.assign(pen, { globalAlpha: 1, strokeStyle: color("ink"), lineWidth: 1.25 });
  const near = (time) => Math.max(-width, Math.min(x(time), 2 * width));
  for (const span of new Set([hovered, ...hovered.links.flat()])) {
    pen.strokeRect(near(span.start), topOf(span), Math.max(near(span.end) - near(span.start), 1), LANE - 2);
  }
  for (const [from, to] of hovered.links) {
    pen.beginPath();
    pen.moveTo(near(Math.min(from.end, Math.max(from.start, to.start))), topOf(from) + LANE / 2);
    pen.lineTo(near(Math.max(to.start, Math.min(from.start, to.end))), topOf(to) + LANE / 2);
    pen.stroke();
  }
}

function setView(start, end) {
  const length = Math.min(Math.max(end - start, 100), data.length);
  view.start = Math.max(0, Math.min(start, data.length - length));
  view.end = view.start + length;
  Object.assign(byId("timeline").dataset, view);
  drawTimeline();
  drawMemory();
}

function showStretch(start, end) {
  for (const row of rows) row.depth = 0;
  setView(start - (end - start) / 40, end + (end - start) / 40);
}
const pan = (share) => setView(view.start + share * (view.end - view.start), view.end + share * (view.end - view.start));

function zoom(factor, around = (view.start + view.end) / 2) {
  setView(around - (around - view.start) * factor, around + (view.end - around) * factor);
}

// Calls `move(from, to)` with positions across the canvas during a drag, and `click` if there was none.
function onDrag(canvas, move, click) {
  canvas.onpointerdown = (down) => {
    let last = down.offsetX, dragged = false;
    const follow = (event) => {
      const now = event.clientX - canvas.getBoundingClientRect().left;
      dragged ||= Math.abs(now - down.offsetX) > 3;
      if (!dragged) return;
      move(down.offsetX, last, now);
      last = now;
    };
    addEventListener("pointermove", follow);
    addEventListener("pointerup", () => {
      removeEventListener("pointermove", follow);
      if (!dragged) click?.(down);
    }, { once: true });
  };
}

function wireCanvases() {
  const canvas = byId("timeline"), pixel = () => (view.end - view.start) / (canvas.clientWidth - NAMES);
  const timeAt = (event) => view.start + (event.offsetX - NAMES) * pixel();
  const spanAt = (event) => {
    const lane = event.offsetX >= NAMES && shownLanes().findLast(([first]) => event.offsetY >= topOf(first));
    const span = lane && lane[firstAfter(lane, timeAt(event) - pixel())];
    return span && span.start <= timeAt(event) + pixel() ? span : null;
  };
  canvas.onpointermove = (event) => {
    const span = event.buttons ? null : spanAt(event);
    if (span !== hovered) {
      hovered = span;
      drawTimeline();
    }
    if (!span) return showTip(event);
    const { kind, name, type, place, facts } = span.label, length = span.end - span.start;
    const { flops, bytes_accessed: bytes, ...rest } = facts;
    const rates = [flops && speed([flops / length, "GFLOP/s"]), bytes && speed([bytes / length, "GB/s"])].filter(Boolean);
    const shown = { [type || kind]: duration(length), speed: rates.join(", "), ...rest, source: where(place) };
    showTip(event, name, Object.entries({ ...shown, ...data.timeline.notes[span.notes] }).filter(([, value]) => value !== ""));
  };
  canvas.addEventListener("wheel", (event) => {
    if (event.offsetX < NAMES) return;
    event.preventDefault();
    if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) pan(event.deltaX / canvas.clientWidth);
    else zoom(Math.exp(event.deltaY * (event.deltaMode ? 0.06 : 0.003)), timeAt(event));
  }, { passive: false });
  canvas.ondblclick = (event) => spanAt(event) && showStretch(spanAt(event).start, spanAt(event).end);
  onDrag(canvas, (_, last, now) => pan((last - now) / (canvas.clientWidth - NAMES)), (event) => showLine(spanAt(event)?.label.place));
  addEventListener("keydown", (event) => {
    if (event.target.matches?.("input, select") || event.ctrlKey || event.metaKey) return;
    ({ w: () => zoom(0.7), s: () => zoom(1 / 0.7), a: () => pan(-0.15), d: () => pan(0.15) })[event.key]?.();
  });
  byId("zoom-in").onclick = () => zoom(0.5);
  byId("zoom-out").onclick = () => zoom(2);
  byId("whole-run").onclick = () => showStretch(0, data.length);
  byId("one-step").onclick = () => showStretch(...stepsByLength[(stepsByLength.length - 1) >> 1]);
  byId("one-step").hidden = !data.steps.length;
  byId("find").oninput = drawTimeline;

  const memory = byId("memory"), steps = byId("steps");
  const share = (chart, offset) => Math.max(0, Math.min((offset - AXIS) / (chart.clientWidth - AXIS), 0.999999));
  onDrag(memory, (first, _, now) => setView(...[first, now].sort((a, b) => a - b).map((at) => share(memory, at) * data.length)));
  memory.onpointermove = (event) => {
    const [time, size] = data.memory.find(([when]) => when >= share(memory, event.offsetX) * data.length);
    showTip(event, megabytes(size), [["at", duration(time)]]);
  };
  const stepAt = (event, columns = stepColumns()) => columns[Math.floor(share(steps, event.offsetX) * columns.length)];
  if (data.steps.length) {
    byId("steps-hint").textContent = "click one to see it below";
    steps.onclick = (event) => showStretch(...data.steps[stepAt(event)]);
    steps.onpointermove = (event) => {
      const at = stepAt(event);
      showTip(event, `Step ${at}: ${duration(stepLength(data.steps[at]))}`, named(data.activityNames, data.steps[at][2]));
    };
  }
  for (const each of [canvas, memory, steps, byId("source")]) each.onpointerleave = (event) => showTip(event);
}

// ---- Source and tables.

const TOKEN = new RegExp(
  "(#.*)|(\"(?:\\\\.|[^\"\\\\])*\"|'(?:\\\\.|[^'\\\\])*')|\\b(\\d[\\d_.]*(?:e-?\\d+)?|True|False|None)\\b|(@[\\w.]+|\\b(?:and|as|" +
  "assert|break|class|continue|def|del|elif|else|except|finally|for|from|if|import|in|is|lambda|not|or|pass|raise|return|" +
  "try|while|with|yield)\\b)");

function highlighted(text) {
  const kinds = ["", "comment", "string", "literal", "keyword"];
  return text.slice(0, 2000).split(TOKEN).map((part, at) => part && (at % 5 ? make("span", kinds[at % 5], part) : part)).filter(Boolean);
}
const hottest = most(data.tables.Lines.map((row) => row.time));

function drawSource() {
  const { lines = [] } = data.sources[byId("files").selectedIndex] ?? {};
  byId("source").replaceChildren(...lines.flatMap(([number, text, cost], at) => {
    const shown = cost && cost.time >= hottest / 2000 ? cost : null;
    const row = make("tr", "",
      make("td", "figure", shown ? duration(shown.time) : ""),
      make("td", "", shown ? bar(shown.parts.map((time) => time / hottest), PART_COLORS) : ""),
      make("td", "figure quiet", speed(shown?.rate)),
      make("td", "figure quiet number", number), make("td", "code", ...highlighted(text)));
    row.dataset.line = number;
    if (shown) row.lastChild.style.backgroundColor = `rgb(240 140 50 / ${0.26 * Math.sqrt(shown.time / hottest)})`;
    row.onpointermove = (event) => showTip(event, cost ? `Line ${number}: ${percent(cost.time / data.length)} of the run` : undefined,
      cost ? named(data.partNames, cost.parts) : []);
    if (number === (at ? lines[at - 1][0] : 0) + 1) return [row];
    return [make("tr", "gap", make("td"), make("td"), make("td"), make("td", "figure quiet number", "⋯"), make("td")), row];
  }));
}

function showLine(place, marked = true) {
  const file = data.sources.findIndex((source) => source.file === place?.[0]);
  if (file < 0) return;
  byId("files").selectedIndex = file;
  drawSource();
  const row = byId("source").querySelector(`[data-line="${place[1]}"]`), box = byId("source").parentElement;
  row?.classList.toggle("chosen", marked);
  if (row) box.scrollTop = row.offsetTop - box.clientHeight / 2;
}

function sourceText(place) {
  const source = data.sources.find(({ file }) => file === place?.[0]);
  return source?.lines.find(([number]) => number === place[1])?.[1].trim() ?? "";
}

function drawTable(name, order = "time") {
  for (const tab of byId("tabs").children) tab.setAttribute("aria-pressed", tab.textContent === name);
  const costs = data.tables[name], top = most(costs.map((row) => row.time));
  const title = (row) => (name === "Lines" ? sourceText(row.place) : row.name);
  // Each column: its head, its class, what it is sorted by, and what it shows.
  const columns = [
    ["name", "name", title, (row) => title(row) + (row.detail && row.detail !== row.name ? ` (${row.detail})` : "")],
    ["line", "place", (row) => where(row.place), (row) => where(row.place)],
    ["calls", "figure quiet", (row) => row.calls, (row) => row.calls.toLocaleString()],
    ["time", "figure", (row) => row.time, (row) => duration(row.time)],
    ["share", "", (row) => row.time, (row) => bar(row.parts.map((time) => time / top), PART_COLORS)],
    ["speed", "figure quiet", (row) => row.rate?.[0] ?? 0, (row) => speed(row.rate)],
    ["of peak", "figure", (row) => row.rate?.[2] ?? 0, (row) => (row.rate ? `${Math.round(100 * row.rate[2])}%` : "")],
  ].filter(([head, , key]) => head === "name" || costs.some(key));
  const key = (columns.find(([head]) => head === order) ?? columns[0])[2];
  const compare = (one, other) => (typeof one === "string" ? one.localeCompare(other) : other - one);
  byId("costs").replaceChildren(make("tr", "", ...columns.map(([head, className]) => {
    const cell = make("th", className.startsWith("figure") ? "figure" : "", head);
    if (head === order) cell.setAttribute("aria-sort", "other");
    cell.onclick = () => drawTable(name, head);
    return cell;
  })), ...[...costs].sort((one, other) => compare(key(one), key(other))).map((cost) => {
    const row = make("tr", cost.place ? "linked" : "", ...columns.map(([, className, , show]) => make("td", className, show(cost))));
    row.title = `${title(cost)}\n${percent(cost.time / data.length)} of the run`;
    row.onclick = () => showLine(cost.place);
    return row;
  }));
}

function drawCanvases() {
  drawSteps();
  setView(view.start, view.end);
}

drawSummary();
byId("files").append(...data.sources.map(({ name }) => make("option", "", name)));
byId("files").onchange = drawSource;
for (const [name, costs] of Object.entries(data.tables)) {
  if (costs.length) byId("tabs").appendChild(make("button", "", name)).onclick = () => drawTable(name);
}
drawTable(data.tables.Kernels.length ? "Kernels" : "Lines");
drawSource();
showLine(data.tables.Lines.find(({ place, parts }) => place && parts[0] + parts[2] > parts[1] + parts[3])?.place, false);
wireCanvases();
drawCanvases();
if (data.steps.length > 1) byId("one-step").click();
addEventListener("resize", drawCanvases);
matchMedia("(prefers-color-scheme: dark)").onchange = drawCanvases;
