
/* The report's lists of keys and incidents. report.py writes the data. */
const byId = (id) => document.getElementById(id);
const report = JSON.parse(byId("data").textContent);
const keys = new Map(report.keys.map((key) => [key.name, key]));
const plot = new Plot(byId("plot"));
const entries = [];
let chosen = null;

const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
const keyName = (name) => name || "(one series)";
const spell = (value) => (typeof value === "string" ? value : formatNumber(value));

function duration(ms) {
  if (!report.timed) return count(Math.round(ms / 1000), "row");
  const units = [[864e5, "d"], [36e5, "h"], [6e4, "min"], [1e3, "s"]];
  const [size, unit] = units.find(([size]) => ms >= 2 * size) ?? [1, "ms"];
  return `${Math.round(ms / size)} ${unit}`;
}

async function unpack(key) {
  const packed = Uint8Array.from(atob(key.data), (letter) => letter.charCodeAt(0));
  const stream = new Response(packed).body.pipeThrough(new DecompressionStream("deflate"));
  const buffer = await new Response(stream).arrayBuffer(), n = key.points;
  const column = (index) => new Float32Array(buffer, 8 * n + 4 * n * index, n);
  return {
    time: new Float64Array(buffer, 0, n),
    timed: report.timed,
    readings: column(0),
    score: column(1),
    threshold: column(2),
    incidents: report.incidents.filter((incident) => incident.key === key.name),
    channels: key.fields.map((field, at) => {
      const [value, high, expected, band] = [0, 1, 2, 3].map((part) =>
        Float64Array.from(column(3 + part * key.fields.length + at), (distance) =>
          part < 3 ? distance + key.centres[at] : distance));
      const words = report.words[field].length ? report.words[field] : undefined;
      return { name: report.fields[field], value, high, expected, band, words };
    }),
  };
}

async function choose(key, incident) {
  const choice = (chosen = { key, incident }), series = await unpack(key);
  if (choice !== chosen) return;
  const blamed = incident?.channels.map((channel) => channel.name) ?? [];
  for (const channel of series.channels) channel.blamed = blamed.includes(channel.name);
  series.channels.sort((a, b) => b.blamed - a.blamed);
  byId("key").textContent = keyName(key.name);
  byId("detail").textContent = [
    count(key.rows, "reading"),
    key.points < key.rows && `drawn as ${count(key.points, "point")} that keep every extreme`,
    key.fields.length < report.fields.length &&
      `${key.fields.length} of ${report.fields.length} channels, the most blamed first`,
  ].filter(Boolean).join(" · ");
  for (const entry of entries) {
    const current = entry.incident ? entry.incident === incident : entry.name === key.name;
    entry.button.ariaCurrent = current ? "true" : null;
  }
  plot.show(series);
  if (!incident) return plot.reset();
  const end = incident.end ?? series.time.at(-1);
  const margin = Math.max((end - incident.start) / 2, (60 * (series.time.at(-1) - series.time[0])) / key.rows);
  plot.zoom(incident.start - margin, end + margin);
}

function addEntry(list, name, incident, ...parts) {
  const button = element("button");
  button.append(...parts);
  button.title = parts.map((part) => part.textContent).join("\n");
  button.disabled = !keys.has(name);
  button.onclick = () => choose(keys.get(name), incident);
  entries.push({ name, incident, button });
  byId(list).append(button);
}

function addKey({ name, incidents, peak }) {
  const calm = peak ? `peak ${Math.round(100 * peak)}% of threshold` : "not judged";
  const note = element("small", incidents ? "alarming" : "", incidents ? count(incidents, "incident") : calm);
  addEntry("keys", name, null, element("span", "", keyName(name)), note);
}

function addIncident(incident) {
  const { key, start, end, status, score, channels: [first] } = incident;
  const cause = first && `${first.name} ${spell(first.observed)}, expected ${spell(first.expected)}`;
  const ending = end === null ? "still open" : `${status} after ${duration(end - start)}`;
  addEntry(
    "incidents", key, incident,
    element("b", "", key || formatTime(start, report.timed)),
    element("small", "alarming", score === null ? incident.kind : `score ${score.toFixed(1)}`),
    element("small", "wide", key ? `${formatTime(start, report.timed)}, ${ending}` : ending),
    element("span", "wide", cause ?? ""),
  );
}

document.title = `${report.title} · streamdet report`;
byId("title").textContent = report.title;
const totals = { rows: "rows", judged: "judged", keyCount: "keys", incidentCount: "incidents" };
for (const [field, label] of Object.entries(totals)) {
  const total = element("div");
  total.append(element("dt", "", label), element("dd", "", report[field].toLocaleString("en")));
  byId("totals").append(total);
}
for (const incident of report.incidents) {
  incident.start = Date.parse(incident.start);
  incident.end &&= Date.parse(incident.end);
}
report.keys.forEach(addKey);
report.incidents.forEach(addIncident);
const part = (shown, all) => (shown < all ? `the strongest ${shown} of ${all}` : "");
byId("key-note").textContent = part(keys.size, report.keyCount) || "the strangest first";
byId("incident-note").textContent =
  part(report.incidents.length, report.incidentCount) || (report.incidentCount ? "" : "none");
byId("filter").hidden = byId("key-section").hidden = report.keyCount < 2;
byId("filter").oninput = (event) => {
  const wanted = event.target.value.toLowerCase();
  for (const { name, button } of entries) button.hidden = !name.toLowerCase().includes(wanted);
};
if (keys.size) choose(report.keys[0]);
