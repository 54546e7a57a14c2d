/* One key's readings and score as stacked charts on a shared time axis. Needs plot.css.
 *
 *   const plot = new Plot(element);
 *   plot.show(series);        // draws it; the zoom is kept until reset()
 *   plot.zoom(start, end);    // ms since the epoch
 *   plot.reset();             // the whole series
 *
 * A series. Its arrays, plain or typed, have one length; null and NaN are gaps:
 *   time       ms since the epoch, ascending
 *   timed      false: `time` is a row number times 1000
 *   score, threshold
 *   readings   optional: how many readings each point stands for
 *   incidents  optional: [{start, end}]; `end` is null while one is open
 *   channels   [{name, value, high, expected, band, words, blamed}], of which the last five are
 *              optional. A point that stands for several readings spans `value` to `high`.
 *              `band` is half the width of the normal range around `expected`. With `words`,
 *              values are indices into it. `blamed` marks the name.
 *
 * Names and words are only ever set as text.
 */
"use strict";

function element(tag, className, text) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  if (text !== undefined) made.textContent = text;
  return made;
}

function formatTime(time, timed = true) {
  if (!timed) return `row ${Math.round(time / 1000).toLocaleString("en")}`;
  return new Date(time).toISOString().replace("T", " ").replace(/(\.000)?Z/, "");
}

/** To five digits, or as many more as tell apart values that differ by `range`. */
function formatNumber(value, range = Infinity) {
  if (!Number.isFinite(value)) return "–";
  const extra = Math.max(0, Math.ceil(Math.log10(Math.abs(value) / range)) - 2) || 0;
  const rounded = Number(value.toPrecision(Math.min(5 + extra, 15)));
  return Math.abs(rounded) >= 1e12 ? rounded.toExponential(2) : String(rounded);
}

const Plot = (() => {
  const LEFT = 64, RIGHT = 12, PAD = 5;
  const SECOND = 1000, MINUTE = 60 * SECOND, HOUR = 60 * MINUTE, DAY = 24 * HOUR;
  const TIME_STEPS = [
    ...[1, 2, 5, 10, 15, 30].map((n) => n * SECOND),
    ...[1, 2, 5, 10, 15, 30].map((n) => n * MINUTE),
    ...[1, 2, 3, 6, 12].map((n) => n * HOUR),
  ];

  const at = (array, index) => array?.[index] ?? NaN;

  /** The index of the first time that is not before `time`. */
  function search(times, time) {
    let low = 0, high = times.length;
    while (low < high) {
      const middle = (low + high) >> 1;
      if (times[middle] < time) low = middle + 1;
      else high = middle;
    }
    return low;
  }

  function roundStep(least) {
    const power = 10 ** Math.floor(Math.log10(least));
    return [1, 2, 5, 10].find((n) => n * power >= least) * power;
  }

  function multiples(step, low, high) {
    const first = Math.ceil(low / step), count = Math.floor(high / step) - first + 1;
    return Array.from({ length: Math.min(count, 50) || 0 }, (_, i) => (first + i) * step);
  }

  function timeTicks(start, end, count, timed) {
    const least = (end - start) / count;
    let step = roundStep(timed ? least : Math.max(least, SECOND));
    if (timed && least > SECOND) {
      step = TIME_STEPS.find((n) => n >= least) ?? roundStep(Math.max(least / DAY, 1)) * DAY;
    }
    return multiples(step, start, end).map((time, index) => {
      if (!timed) return [time, formatTime(time, false)];
      const text = new Date(time).toISOString(), date = text.slice(0, 10);
      const clock = text.slice(11, step < SECOND ? 23 : step < MINUTE ? 19 : 16);
      return [time, time % DAY === 0 ? date : index ? clock : `${date} ${clock}`];
    });
  }

  /** Runs of [x, lowest, highest], one for each pixel that has points, so no spike is lost. */
  function trace(view, low, high = low) {
    const runs = [];
    let run = null, column = null;
    for (let index = view.first; index < view.last; index++) {
      const a = low(index), b = high(index), x = view.x(view.time[index]);
      const same = run && Math.floor(x) === column;
      if (!Number.isFinite(a + b)) {
        if (!same) run = null;
      } else if (same) {
        const point = run.at(-1);
        point[1] = Math.min(point[1], a);
        point[2] = Math.max(point[2], b);
      } else {
        if (!run) runs.push((run = []));
        run.push([x, a, b]);
        column = Math.floor(x);
      }
    }
    return runs;
  }

  function extent(layers) {
    let low = Infinity, high = -Infinity;
    for (const [, a, b] of layers.flatMap((layer) => layer.runs.flat())) {
      low = Math.min(low, a);
      high = Math.max(high, b);
    }
    if (low > high) return [0, 1];
    const margin = high > low ? 0 : Math.abs(low) / 100 || 1;
    return [low - margin, high + margin];
  }

  function paint(context, y, { runs, colour, line, fill, dash = [] }) {
    context.strokeStyle = context.fillStyle = colour;
    context.lineWidth = line;
    context.lineJoin = "round";
    context.setLineDash(dash);
    for (const run of runs) {
      context.beginPath();
      for (const [x, , high] of run) context.lineTo(x, y(high));
      if (fill) for (const [x, low] of [...run].reverse()) context.lineTo(x, y(low));
      if (run.length === 1) context.rect(run[0][0] - 1, y(run[0][1]) - 1, 2, 2);
      context.globalAlpha = fill ?? 1;
      if (fill) context.fill();
      context.globalAlpha = 1;
      if (line) context.stroke();
    }
    context.setLineDash([]);
  }

  return class Plot {
    #series = null;
    #range = null;
    #panels = [];
    #axis = element("canvas", "plot-axis");
    #body = element("div", "plot-body");
    #stack = element("div");
    #cursor = element("div", "plot-cursor");
    #status = element("span", "plot-status");

    constructor(root) {
      const bar = element("div", "plot-bar");
      for (const name of ["reading", "expected", "normal range", "score", "threshold", "incident"]) {
        bar.append(element("span", `plot-key plot-key-${name.split(" ")[0]}`, name));
      }
      const actions = {
        "‹": ["Earlier", () => this.#move(1, -0.5)],
        "›": ["Later", () => this.#move(1, 0.5)],
        "+": ["Zoom in, or drag across a chart", () => this.#move(0.5, 0)],
        "−": ["Zoom out", () => this.#move(2, 0)],
        All: ["Show all, or double-click a chart", () => this.reset()],
      };
      for (const [text, [title, onclick]] of Object.entries(actions)) {
        bar.append(Object.assign(element("button", "", text), { title, ariaLabel: title, onclick }));
      }
      const head = element("div", "plot-head");
      head.append(bar, this.#axis);
      this.#body.append(this.#stack, this.#cursor);
      root.classList.add("plot");
      root.append(head, this.#body);
      this.#listen();
      new ResizeObserver(() => this.#draw()).observe(this.#axis);
      matchMedia("(prefers-color-scheme: dark)").onchange = () => this.#draw();
    }

    show(series) {
      this.#series = series;
      this.#panels = [null, ...series.channels].map((channel) => {
        const box = element("div", channel ? "plot-panel" : "plot-panel plot-score");
        const title = element("div", "plot-title"), readout = element("span", "plot-readout");
        const name = element("b", channel?.blamed ? "plot-blamed" : "", channel?.name ?? "score");
        const canvas = element("canvas");
        title.append(name, readout);
        box.append(title, canvas);
        return { box, canvas, readout, channel };
      });
      this.#panels[0].readout.after(this.#status);
      this.#stack.replaceChildren(...this.#panels.map((panel) => panel.box));
      this.#draw();
    }

    zoom(start, end) {
      const [first, last] = this.#whole, width = Math.max(end - start, 10);
      start = Math.max(first, Math.min(start, last - width));
      this.#range = width < last - first ? [start, start + width] : null;
      this.#draw();
    }

    reset() {
      this.#range = null;
      this.#draw();
    }

    /** The times at the left and right edges. */
    get range() {
      return this.#range ?? this.#whole;
    }

    get #whole() {
      const time = this.#series?.time ?? [], first = time[0] ?? 0;
      return [first, time.at(-1) > first ? time.at(-1) : first + SECOND];
    }

    #move(scale, shift) {
      const [start, end] = this.range, middle = (start + end) / 2 + shift * (end - start);
      this.zoom(middle - (scale * (end - start)) / 2, middle + (scale * (end - start)) / 2);
    }

    #listen() {
      const body = this.#body, width = () => body.clientWidth - LEFT - RIGHT;
      const place = (event) =>
        Math.min(Math.max(event.clientX - body.getBoundingClientRect().left - LEFT, 0), width());
      const timeAt = (x) => this.range[0] + (x / width()) * (this.range[1] - this.range[0]);
      let anchor = null;
      body.onpointerdown = (event) => {
        if (event.button) return;
        anchor = place(event);
        body.setPointerCapture(event.pointerId);
      };
      body.onpointermove = (event) => {
        const x = place(event), from = anchor ?? x;
        this.#cursor.style.left = `${LEFT + Math.min(x, from)}px`;
        this.#cursor.style.width = `${Math.abs(x - from)}px`;
        this.#read(timeAt(x));
      };
      body.onpointerup = (event) => {
        const x = place(event), from = anchor ?? x;
        body.onpointercancel();
        if (Math.abs(x - from) > 4) this.zoom(timeAt(Math.min(x, from)), timeAt(Math.max(x, from)));
      };
      body.onpointercancel = () => {
        anchor = null;
        this.#cursor.style.width = "0";
      };
      body.ondblclick = () => this.reset();
    }

    #read(when) {
      const series = this.#series;
      if (!series?.time.length) return;
      let index = Math.min(search(series.time, when), series.time.length - 1);
      if (index && when - series.time[index - 1] < series.time[index] - when) index--;
      const count = at(series.readings, index), time = formatTime(series.time[index], series.timed);
      this.#status.textContent = count > 1 ? `${count} readings from ${time}` : time;
      for (const { channel, readout, range } of this.#panels) {
        const spell = (array) =>
          channel?.words?.[Math.round(at(array, index))] ?? formatNumber(at(array, index), range);
        if (!channel) {
          readout.textContent = `${spell(series.score)}, threshold ${spell(series.threshold)}`;
        } else if (count > 1) {
          readout.textContent = [...new Set([channel.value, channel.high].map(spell))].join(" to ");
        } else {
          readout.textContent = `${spell(channel.value)}, expected ${spell(channel.expected)}`;
        }
      }
    }

    #draw() {
      const series = this.#series, width = this.#axis.clientWidth;
      if (!series || width <= LEFT + RIGHT) return;
      const [start, end] = this.range, style = getComputedStyle(this.#axis);
      const view = {
        time: series.time,
        first: Math.max(search(series.time, start) - 1, 0),
        last: Math.min(search(series.time, end) + 1, series.time.length),
        x: (time) => LEFT + ((time - start) / (end - start)) * (width - LEFT - RIGHT),
        ticks: timeTicks(start, end, width / 130, series.timed),
        colour: (name) => style.getPropertyValue(`--${name}`),
        font: `11px ${style.fontFamily}`,
        width,
      };
      const axis = this.#context(this.#axis, view);
      axis.textAlign = "center";
      for (const [time, label] of view.ticks) {
        const half = axis.measureText(label).width / 2;
        axis.fillText(label, Math.min(view.x(time), width - half), 10);
      }
      this.#status.textContent = series.timed ? "times in UTC" : "";
      for (const panel of this.#panels) this.#drawPanel(panel, view);
    }

    #context(canvas, view) {
      canvas.width = view.width * devicePixelRatio;
      canvas.height = canvas.clientHeight * devicePixelRatio;
      const context = canvas.getContext("2d");
      context.scale(devicePixelRatio, devicePixelRatio);
      context.font = view.font;
      context.textBaseline = "middle";
      context.fillStyle = view.colour("faint");
      return context;
    }

    #layers(channel, view) {
      const of = (array) => (index) => at(array, index);
      const layer = (name, runs, look) => ({ runs, colour: view.colour(name), ...look });
      if (!channel) {
        return [
          layer("threshold", trace(view, of(this.#series.threshold)), { line: 1.2, dash: [5, 3] }),
          layer("score", trace(view, () => 0, of(this.#series.score)), { fill: 0.15 }),
          layer("score", trace(view, of(this.#series.score)), { line: 1.2 }),
        ];
      }
      const edge = (side) => (index) => at(channel.expected, index) + side * at(channel.band, index);
      const middles = trace(view, of(channel.expected));
      for (const point of middles.flat()) point[1] = point[2] = (point[1] + point[2]) / 2;
      const readings = trace(view, of(channel.value), of(channel.high ?? channel.value));
      return [
        layer("expected", trace(view, edge(-1), edge(1)), { fill: 0.18 }),
        layer("expected", middles, { line: 1 }),
        layer("reading", readings, { line: 0.8, fill: 0.35 }),
      ];
    }

    #drawPanel(panel, view) {
      const { canvas, channel } = panel, context = this.#context(canvas, view);
      const layers = this.#layers(channel, view), [low, high] = extent(layers);
      const height = canvas.clientHeight, inner = view.width - LEFT - RIGHT;
      // Scores span decades, so their axis is logarithmic above 1.
      const bend = channel ? (value) => value : Math.log1p;
      const y = (value) =>
        height - PAD - ((bend(value) - bend(low)) / (bend(high) - bend(low))) * (height - 2 * PAD);
      const decades = Array.from({ length: 30 }, (_, i) => [1, 2, 5][i % 3] * 10 ** Math.floor(i / 3));
      const step = channel?.words ? 1 : roundStep((high - low) / 4);
      const levels = channel ? multiples(step, low, high) : [0, ...decades.filter((n) => n <= high)];
      panel.range = high - low;
      panel.readout.textContent = "";

      let above = Infinity;
      context.textAlign = "right";
      for (const level of levels) {
        if (above - y(level) < 14) continue;
        above = y(level);
        const label = channel?.words ? (channel.words[level] ?? "") : formatNumber(level, step);
        context.fillStyle = view.colour("faint");
        context.fillText(label.slice(0, 16), LEFT - 6, above, LEFT - 8);
        context.fillStyle = view.colour("grid");
        context.fillRect(LEFT, Math.round(above), inner, 1);
      }
      context.rect(LEFT, 0, inner, height);
      context.clip();
      context.fillStyle = view.colour("grid");
      for (const [time] of view.ticks) context.fillRect(Math.round(view.x(time)), 0, 1, height);
      context.fillStyle = view.colour("incident");
      for (const { start, end } of this.#series.incidents ?? []) {
        const left = Math.max(view.x(start), 0);
        const right = Math.min(view.x(end ?? Infinity), view.width);
        if (right >= left) context.fillRect(left, 0, Math.max(right - left, 2), height);
      }
      for (const layer of layers) paint(context, y, layer);
    }
  };
})();
