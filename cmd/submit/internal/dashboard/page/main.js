// Keeps the page in step with the server. The address's fragment is the id of the open run.

import { h, show } from "./dom.js";
import { chart, figures } from "./overview.js";
import { run, runs } from "./runs.js";
import { workers } from "./workers.js";

const part = (id) => document.getElementById(id);
const chosen = () => location.hash.slice(1);

async function get(path) {
  const response = await fetch(path);
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

async function showFleet() {
  let problem;
  try {
    const fleet = await get("api/fleet");
    problem = fleet.problem;
    part("version").textContent = fleet.version;
    show(part("figures"), figures(fleet));
    show(part("chart"), chart(fleet));
    show(part("runs"), runs(fleet, chosen()));
    show(part("workers"), workers(fleet));
  } catch (error) {
    problem = `submit dashboard does not answer (${error.message})`;
  }
  show(part("link"), problem ? h("span.state.failed", `Out of date: ${problem}`) : h("span.state.succeeded", "Live"));
  document.body.classList.toggle("stale", Boolean(problem));
}

async function showRun() {
  const id = chosen();
  if (!id) return;
  const view = await get(`api/run?${new URLSearchParams({ id })}`).then((detail) => run(id, detail), (error) => run(id, null, error.message));
  if (id === chosen()) show(part("detail"), view);
}

function openRun() {
  part("detail").hidden = !chosen();
  show(part("detail"), run(chosen()));
  part("detail").scrollIntoView({ block: "nearest" });
}

async function repeat(update, milliseconds) {
  for (;;) {
    await update();
    await new Promise((resolve) => setTimeout(resolve, milliseconds));
    await new Promise(requestAnimationFrame); // a hidden tab waits here
  }
}

addEventListener("hashchange", () => {
  openRun();
  showRun();
  showFleet();
});
openRun();
repeat(showFleet, 1000);
repeat(showRun, 2000);
