// Keeps the page in step with the server. The address's fragment is the id of the open run, and its query is the search.

import { h, show } from "./dom.js";
import { clock } from "./format.js";
import { chart, figures } from "./overview.js";
import { results } from "./results.js";
import { summary } from "./run.js";
import { runs } from "./runs.js";
import { waterfall } from "./waterfall.js";
import { workers } from "./workers.js";

const part = (id) => document.getElementById(id);
const chosen = () => location.hash.slice(1);
let page = 0; // of the runs
const search = () => new URLSearchParams(
  Object.entries({ search: part("search").value.trim(), state: part("state").value, page }).filter(([, value]) => value)).toString();
let read = Date.now(); // when what is shown was true

async function get(path, seconds = 60) {
  const response = await fetch(path, { signal: AbortSignal.timeout(1000 * seconds) })
    .catch(() => Promise.reject(new Error("submit dashboard does not answer")));
  if (!response.ok) throw Object.assign(new Error(await response.text()), { gone: response.status === 404 });
  return response.json();
}

async function showFleet() {
  let problem;
  try {
    const fleet = await get("api/fleet", 3);
    problem = fleet.problem;
    read = Date.now() - (Date.parse(fleet.now) - Date.parse(fleet.read));
    part("version").textContent = fleet.version;
    show(part("figures"), figures(fleet));
    show(part("chart"), chart(fleet));
    show(part("workers"), workers(fleet));
  } catch (error) {
    problem = error.message;
  }
  show(part("link"), problem ? h("span.state.failed", `Out of date since ${clock(read)}: ${problem}`) : h("span.state.succeeded", "Live"));
  document.body.classList.toggle("stale", Boolean(problem));
}

/** Keeps what a part shows, and says above it why there is nothing newer. */
function complain(id, error) {
  part(id).dataset.problem = error ? `Not up to date: ${error.message}` : "";
}

async function showRuns() {
  const asked = search();
  const list = await get(`api/runs?${asked}`).catch((error) => complain("runs", error));
  if (!list?.runs || asked !== search()) return;
  complain("runs", null);
  if (page !== list.number) setPage(list.number); // it was past the end
  show(part("runs"), runs(list, chosen(), Boolean(search())));
  part("pages").hidden = page === 0 && !list.more;
  part("shown").textContent = list.runs.length ? `Runs ${list.first + 1} to ${list.first + list.runs.length}` : "";
  part("previous").ariaDisabled = page === 0; // a disabled button would lose the focus
  part("next").ariaDisabled = !list.more;
}

async function showRun() {
  const id = chosen();
  if (!id) return;
  try {
    const detail = await get(`api/run?${new URLSearchParams({ id })}`);
    if (id !== chosen()) return;
    complain("summary", null);
    document.title = `${detail.status.name || "unnamed"} ${id}: ${detail.status.state} · clfleet`;
    show(part("summary"), summary(id, detail));
    show(part("waterfall"), waterfall(detail.waterfall));
  } catch (error) {
    if (id !== chosen()) return;
    if (error.gone) blankRun(error.message);
    else complain("summary", error);
  }
}

async function showResults() {
  const id = chosen();
  if (!id) return;
  const made = await get(`api/results?${new URLSearchParams({ id })}`).catch((error) => error);
  if (id !== chosen() || made.gone) return;
  complain("results", made instanceof Error && made);
  if (!(made instanceof Error)) show(part("results"), results(id, made));
}

function blankRun(why) {
  document.title = chosen() ? `${chosen()} · clfleet` : "clfleet";
  part("detail").hidden = !chosen();
  for (const child of part("detail").children) {
    complain(child.id, null);
    show(child, child.id === "summary" && summary(chosen(), null, why));
  }
}

function setPage(number) {
  page = number;
  history.replaceState(null, "", location.pathname + (search() && `?${search()}`) + location.hash);
}

function searchAgain() {
  setPage(0);
  showRuns();
}

async function turn(button, pages) {
  if (button.ariaDisabled === "true") return;
  setPage(Math.max(page + pages, 0));
  await showRuns();
  part("list").scrollIntoView();
}

async function repeat(update, milliseconds) {
  for (;;) {
    await update();
    await new Promise((resolve) => setTimeout(resolve, milliseconds));
    await new Promise(requestAnimationFrame); // a hidden tab waits here
  }
}

addEventListener("hashchange", ({ oldURL }) => {
  blankRun("Reading…");
  const left = [...part("runs").querySelectorAll("a")].find((link) => link.hash === new URL(oldURL).hash);
  (chosen() ? part("detail") : left)?.focus();
  setPage(page); // going back brings an older search into the address
  showRun();
  showResults();
  showRuns();
});
part("search").addEventListener("input", searchAgain);
part("state").addEventListener("change", searchAgain);
part("previous").addEventListener("click", ({ target }) => turn(target, -1));
part("next").addEventListener("click", ({ target }) => turn(target, 1));

const query = new URLSearchParams(location.search);
part("search").value = query.get("search") ?? "";
part("state").value = query.get("state") ?? "";
setPage(Number(query.get("page")) || 0); // which drops the token: a cookie has it now
blankRun("Reading…");
repeat(showFleet, 1000);
repeat(showRuns, 1000);
repeat(showRun, 2000);
repeat(showResults, 2000);
