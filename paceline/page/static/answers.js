// The browser of recorded groups: one step's list, and one group's answers side by side.

import { byId, element, number, offer, signed, sum } from "./dom.js";
import { evaluations, evaluationSets, get, metrics } from "./server.js";

const MAX_STEPS_SEARCHED = 50;
const set = byId("set"), source = byId("source"), stepBox = byId("step");
let shown = null; // the step on view
let following = true; // until the user chooses something to read
let newest = 0; // counts requests, so that a slow reply never replaces a later one

const text = (value) => (typeof value === "string" ? value : JSON.stringify(value));

/** The steps, in order, at which the chosen set and source were sampled. */
function candidates() {
  const rows = set.value ? evaluations.rows.filter((row) => row.set === set.value) : metrics.rows;
  const sampled = rows.filter((row) => !source.value || `reward/source/${source.value}` in row);
  return sampled.map((row) => row.step).sort((a, b) => a - b);
}

function follow(on) {
  following = on;
  byId("latest").ariaPressed = on;
}

/** Shows the first of these steps that kept a group from the chosen source. */
async function showFirst(steps) {
  const request = ++newest;
  for (const step of steps.slice(0, source.value ? MAX_STEPS_SEARCHED : 1)) {
    const all = await get("data/groups", { step, set: set.value });
    if (request !== newest) return;
    const groups = all.map((group, index) => ({ ...group, index })).filter((group) => !source.value || group.source === source.value);
    if (groups.length) return list(step, groups);
  }
  await list(steps[0] ?? null, []);
}

async function list(step, groups) {
  shown = step;
  if (!following || document.activeElement !== stepBox) stepBox.value = step ?? "";
  const buttons = groups.map((group) => {
    const graded = group.rewards.filter((reward) => reward != null);
    const mean = graded.length ? sum(graded) / graded.length : null;
    const facts = [`mean ${number(mean)}`, group.rewards.length > 1 && new Set(graded).size === 1 && "flat", group.source];
    const button = element("button", element("span.excerpt", group.prompt), element("span.quiet", facts.filter(Boolean).join(" · ")));
    button.onclick = () => (follow(false), open(button, step, group.index));
    return button;
  });
  byId("groups").replaceChildren(...buttons);
  if (groups.length) return open(buttons[0], step, groups[0].index);
  const why = step == null ? "No answers yet." : "No such group was kept. records.episodes sets the share that is.";
  byId("group").replaceChildren(element("p.quiet", why));
}

async function open(button, step, index) {
  const request = ++newest;
  const group = await get("data/group", { step, index, set: set.value });
  if (request !== newest || !group) return;
  for (const other of byId("groups").children) other.ariaPressed = other === button;
  const messages = typeof group.prompt === "string" ? [{ role: "prompt", content: group.prompt }] : group.prompt;
  const facts = [...messages, { role: "ground truth", content: group.ground_truth }].filter(({ content }) => content != null);
  const best = group.episodes.toSorted((a, b) => (b.reward ?? -Number.MAX_VALUE) - (a.reward ?? -Number.MAX_VALUE));
  byId("group").replaceChildren(
    element("dl", ...facts.flatMap(({ role, content }) => [element("dt.label", role), element("dd", element("pre", text(content)))])),
    element("div.answers", ...best.map(answer)),
  );
}

/** All that the model saw and wrote. What it wrote is marked, as only that is trained on. */
function conversation({ prompt, turns }) {
  const said = turns.flatMap(({ text, reply, reward, calls }) => [
    element("mark", text),
    reward !== 0 && element("span.earned", signed(reward)),
    element(calls.some((call) => call.failed) ? "span.failure" : "span", reply),
  ]);
  const opening = element("details", element("summary.quiet", "The prompt as the model saw it"), element("pre", prompt));
  return element("div.conversation", opening, element("pre", ...said));
}

function answer(episode) {
  // Nothing is learned from an evaluation, so its answers have no advantage to speak of.
  const advantage = set.value ? null : episode.advantage;
  const [first, last] = episode.versions;
  const parts = Object.entries(episode.parts).sort().map(([name, value]) => `${name} ${number(value)}`);
  const facts = [`${number(episode.tokens)} tokens`];
  if (first != null) facts.push(first === last ? `version ${first}` : `versions ${first}–${last}`);
  if (episode.turns) facts.unshift(`${episode.turns.length} ${episode.turns.length === 1 ? "turn" : "turns"}`);
  return element(
    `article.${advantage > 0 ? "better" : advantage < 0 ? "worse" : "level"}`,
    element(
      "div.bar",
      element("strong.grow", episode.reward == null ? "Ungraded" : `Reward ${number(episode.reward)}`),
      advantage != null && element("span.advantage", `advantage ${signed(advantage)}`),
    ),
    episode.turns ? conversation(episode) : element("pre", episode.text),
    episode.failure && element("p.failure", episode.failure),
    element("p.quiet", [...parts, ...facts, ...(episode.cut_off ? ["cut off"] : [])].join(" · ")),
  );
}

const nearest = (step) => candidates().sort((a, b) => Math.abs(a - step) - Math.abs(b - step));

function move(steps) {
  if (!steps.length) return;
  follow(false);
  showFirst(steps);
}

export function showStep(step, setName) {
  set.value = setName;
  offerSources();
  move(nearest(step));
  byId("browser").scrollIntoView({ block: "nearest", behavior: "smooth" });
}

function offerSources() {
  const { sources } = set.value ? evaluations : metrics;
  offer(source, [["", "All sources"], ...sources.map((name) => [name, name])]);
  source.hidden = !sources.length;
}

export async function refreshAnswers() {
  offer(set, [["", "Training"], ...evaluationSets().map((name) => [name, `Evaluation: ${name}`])]);
  offerSources();
  const steps = candidates().reverse();
  if (following && steps[0] !== shown) await showFirst(steps);
}

set.onchange = source.onchange = () => {
  offerSources();
  showFirst(nearest(following ? Number.MAX_SAFE_INTEGER : shown));
};
stepBox.onchange = () => move(nearest(stepBox.value));
byId("earlier").onclick = () => move(candidates().filter((step) => step < shown).reverse());
byId("later").onclick = () => move(candidates().filter((step) => step > shown));
byId("latest").onclick = () => (follow(true), showFirst(candidates().reverse()));
byId("group").onpointerdown = () => follow(false);
follow(true);
