// The curves of metrics.jsonl.

import { showStep } from "./answers.js";
import { Chart, colour } from "./chart.js";
import { byId, element, offer } from "./dom.js";
import { metrics } from "./server.js";

const prefixed = (prefix, labels) => labels.map((label) => [label, prefix + label]);
const perTool = (measure) =>
  [...metrics.names].flatMap((name) => {
    const [section, tool, last] = name.split("/");
    return section === "tools" && last === measure ? [[tool, name]] : [];
  });
const several = (lines) => (lines.length > 1 ? lines : []);

// Each chart's title, and its lines as [label, column]. One with none of its columns is not shown.
function wanted() {
  return {
    "Training reward": [["mean", "reward/mean"]],
    "Reward by part": several(prefixed("reward/part/", metrics.under("reward/part/"))),
    "Reward by source": several(prefixed("reward/source/", metrics.sources)),
    "Flat groups, which teach nothing": [["share", "groups/flat_share"]],
    "Answer length, tokens": prefixed("length/", ["mean", "right", "wrong"]),
    "Turns and calls an episode": metrics.names.has("tools/calls") ? [["turns", "turns/mean"], ["calls", "tools/calls"]] : [],
    "Calls that failed": perTool("failed_share"),
    "Seconds a call": perTool("seconds"),
    "Answers cut off or ungraded": [["cut off", "length/cut_off_share"], ["ungraded", "reward/failed_share"]],
    "Entropy, nats a token": [["mean", "policy/entropy"]],
    "Gradient norm": [["before clipping", "optimizer/grad_norm"]],
    "KL to the reference": [["mean", "policy/kl"]],
    "Gap to the sampler's log-probs": [["mean", "sampler/gap"]],
    "Lag, steps": [["mean", "sampler/lag"], ["most", "sampler/lag_max"]],
    "Seconds a step": [["all", "time/step_s"], ["wait", "time/wait_s"], ["update", "time/update_s"]],
    ...Object.fromEntries([...added].map((name) => [name, [["value", name]]])),
  };
}

const added = new Set();
const cards = new Map();

/** The mean of the values within `reach` places. It is centred, so the curve does not trail the run. */
function smoothed(values, reach) {
  const sums = [0], counts = [0];
  values.forEach((value, i) => {
    sums.push(sums[i] + (value ?? 0));
    counts.push(counts[i] + (value != null));
  });
  return values.map((value, i) => {
    const from = Math.max(0, i - reach), to = Math.min(values.length, i + reach + 1);
    return value == null ? null : (sums[to] - sums[from]) / (counts[to] - counts[from]);
  });
}

function addCard(title) {
  const first = !cards.size;
  const card = first ? byId("reward") : byId("charts").appendChild(element("div.card"));
  const note = element("span.quiet"), holder = element("div");
  card.append(element("div.bar", element("h3", title), first && note), holder);
  cards.set(title, { card, note, chart: new Chart(holder, first ? 240 : 140, (step) => showStep(step, "")) });
  return cards.get(title);
}

export function drawCurves() {
  const steps = metrics.rows.map((row) => row.step);
  const reach = byId("smooth").checked && steps.length >= 20 ? Math.max(2, Math.round(steps.length / 100)) : 0;
  for (const [title, columns] of Object.entries(wanted())) {
    const { card, note, chart } = cards.get(title) ?? addCard(title);
    const present = columns.filter(([, name]) => metrics.names.has(name));
    card.hidden = !present.length;
    if (card.hidden) continue;
    note.textContent = reach ? `each step, and the mean over ${2 * reach + 1}` : "";
    const raw = present.map(([label, name]) => ({ label, data: metrics.rows.map((row) => row[name] ?? null) }));
    const points = { show: (plot) => plot.data[0].length === 1 };
    const faint = raw.map((line, i) => ({ ...line, points, class: "unlisted", stroke: colour(i, steps.length > 500 ? "1c" : "40"), width: 1 }));
    const bold = raw.map((line, i) => ({ ...line, points, stroke: colour(i), width: 1.75 }));
    const smooth = (line, i) => ({ ...line, data: smoothed(line.data, reach), rawSeries: i + 1 });
    chart.draw(steps, reach ? [...faint, ...bold.map(smooth)] : bold);
  }
  const others = [...metrics.names].filter((name) => name !== "step").sort();
  offer(byId("extra"), [["", "Add a chart"], ...others.map((name) => [name, name])]);
}

byId("smooth").onchange = drawCurves;
byId("extra").onchange = ({ target }) => {
  added.add(target.value);
  target.value = "";
  drawCurves();
};
