
/* The live page. It asks server.py for news once a second, and keeps the chosen key's points. */
const EVERY = 1000, RATE_SPAN = 10, MOST_POINTS = 3000;
const PHASES = {
  connecting: "connecting to Kafka",
  sampling: "waiting for records to train on",
  training: "training",
  joining: "joining the group",
  recovering: "recovering state",
  running: "running",
};
const byId = (id) => document.getElementById(id);
const plot = new Plot(byId("plot"));
const samples = [];
let status = null, chosen = null;

const whole = (number) => Math.round(number).toLocaleString("en");
const keyName = (name) => name || "(one series)";
const spell = (value) => (typeof value === "string" ? value : formatNumber(value));
const write = (id, text) => byId(id).textContent === text || (byId(id).textContent = text);

async function ask(path, query) {
  const response = await fetch(`${path}?${new URLSearchParams(query)}`);
  if (!response.ok) throw new Error(response.statusText);
  return response.json();
}

/** Records a second over the last few answers. */
function rate({ clock, records }) {
  if (records < samples.at(-1)?.records) samples.length = 0;
  samples.push({ clock, records });
  while (samples.length > 2 && clock - samples[0].clock > RATE_SPAN) samples.shift();
  const value = (records - samples[0].records) / (clock - samples[0].clock);
  return samples.length < 2 ? "–" : value < 10 ? value.toFixed(1) : whole(value);
}

function showHeader() {
  const { phase, progress, configProblem, needingRestart, model, models } = status;
  const measured = ["sampling", "training", "recovering"].includes(phase);
  document.title = `${status.topic} · streamdet`;
  write("title", status.topic);
  write("phase", PHASES[phase] + (measured ? `: ${whole(100 * progress)}%` : ""));
  byId("phase").className = phase;
  Object.assign(byId("progress"), { hidden: !measured, value: progress });
  write("rate", rate(status));
  write("lag", whole(status.lag));
  write("warm", `${whole(status.warm)} of ${whole(status.keyCount)}`);
  write("open", whole(status.incidentCount));
  write("dead", whole(status.deadLetters));
  const restart = needingRestart.length ? `A restart is needed for ${needingRestart.join(", ")}.` : "";
  write("notice", configProblem ? `The config was not reloaded: ${configProblem}` : restart);
  byId("notice").hidden = !byId("notice").textContent;
  const others = models.filter((other) => other !== model).slice(-3);
  write("model", [
    `group ${status.group}, ${status.partitions} of its partitions here`,
    model && `model ${model}, drift: ${status.retraining}`,
    others.length && `other models: ${others.join(", ")}`,
  ].filter(Boolean).join("\n"));
}

/** Entries are [key, [tag, class, text], ...]. An unchanged list keeps its buttons and focus. */
function showList(id, entries) {
  const list = byId(id), content = JSON.stringify(entries);
  if (list.content !== content) {
    list.content = content;
    list.replaceChildren(...entries.map(([key, ...parts]) => {
      const button = Object.assign(element("button"), { key, title: key, onclick: () => choose(key) });
      button.append(...parts.map((part) => element(...part)));
      return button;
    }));
  }
  for (const button of list.children) button.ariaCurrent = button.key === chosen?.key ? "true" : null;
}

function incidentEntry({ key, kind, time, score, crowd, channels: [first] }) {
  const cause = crowd
    ? `${whole(crowd.count)} keys fell silent together`
    : first && `${first.name} ${spell(first.observed)}, expected ${spell(first.expected)}`;
  return [
    crowd ? crowd.keys[0] : key,
    ["b", "", keyName(key)],
    ["small", "alarming", score === null ? kind : `score ${score.toFixed(1)}`],
    ["small", "wide", `since ${formatTime(Date.parse(time)).slice(0, 19)} UTC`],
    ["span", "wide", cause ?? ""],
  ];
}

function showLists() {
  const { keys, matching, incidents, incidentCount } = status;
  const kinds = new Map(incidents.map(({ key, kind }) => [key, kind]));
  const part = (shown, all) => (shown < all ? `${shown} of ${whole(all)}` : shown ? "" : "none");
  showList("keys", keys.map((key) => [key, ["span", "", keyName(key)], ["small", "alarming", kinds.get(key) ?? ""]]));
  showList("incidents", incidents.map(incidentEntry));
  write("key-note", part(keys.length, matching));
  write("incident-note", part(incidents.length, incidentCount));
}

function choose(key) {
  chosen = { key, after: 0, points: new Map() };
  history.replaceState(null, "", `#${new URLSearchParams({ key })}`);
  write("key", keyName(key));
  plot.reset();
  if (status) showLists();
  if (status?.model) follow().catch(away);
}

/** Points are kept by time, since a worker that recovers gives some of them again. */
async function follow() {
  const choice = chosen, { key, after, points } = choice;
  const news = await ask("series", { key, after });
  if (choice !== chosen) return;
  choice.after = news.next;
  news.time.forEach((time, at) => points.set(time, {
    score: news.score[at],
    threshold: news.threshold[at],
    anomalous: news.anomalous[at],
    channels: news.channels.map(({ value, expected, band }) => [value[at], expected?.[at], band?.[at]]),
  }));
  const time = [...points.keys()].sort((a, b) => a - b);
  for (const old of time.splice(0, time.length - MOST_POINTS)) points.delete(old);
  const latest = time.length && `${whole(time.length)} readings, the last at ${formatTime(time.at(-1), news.timed)}`;
  write("detail", latest || "no recent readings on this worker");
  byId("plot").hidden = !time.length;
  if (news.time.length) plot.show(series(key, time, time.map((at) => points.get(at)), news));
}

function series(key, time, rows, { timed, channels }) {
  const open = status.incidents.find((alert) => alert.key === key && alert.kind === "anomaly");
  const since = open ? Date.parse(open.time) : Infinity, incidents = [];
  rows.forEach(({ anomalous }, at) => {
    if (!anomalous || time[at] >= since) return;
    if (!rows[at - 1]?.anomalous) incidents.push({ start: time[at] });
    incidents.at(-1).end = time[at + 1] ?? time[at];
  });
  if (open) incidents.push({ start: since, end: null });
  return {
    time, timed, incidents,
    score: rows.map((row) => row.score),
    threshold: rows.map((row) => row.threshold),
    channels: channels.map(({ name, worded }, index) => {
      const [value, expected, band] = [0, 1, 2].map((part) => rows.map((row) => row.channels[index][part]));
      const blamed = open?.channels.some((channel) => channel.name === name);
      if (!worded) return { name, value, expected, band, blamed };
      const words = [...new Set(value)].filter((word) => word !== null).sort();
      return { name, blamed, words, value: value.map((word) => (word === null ? null : words.indexOf(word))) };
    }),
  };
}

function away() {
  write("phase", "the worker does not answer");
  byId("phase").className = "away";
  if (chosen) chosen.after = 0;
}

async function refresh() {
  const search = byId("filter").value, answer = await ask("status", { search });
  if (search !== byId("filter").value) return;
  status = answer;
  showHeader();
  showLists();
  const first = status.incidents.find((alert) => !alert.crowd)?.key ?? status.keys[0];
  if (!chosen && first !== undefined) choose(first);
  else if (chosen && status.model) await follow();
}

async function loop() {
  if (!document.hidden) await refresh().catch(away);
  setTimeout(loop, EVERY);
}

byId("filter").oninput = () => refresh().catch(away);
const linked = new URLSearchParams(location.hash.slice(1)).get("key");
if (linked !== null) choose(linked);
loop();
