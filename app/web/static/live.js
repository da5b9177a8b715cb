// Keeps the page equal to what the server renders for its address, as data and controls change.

import { fetchPage, post } from "./api.js";
import { drawCharts } from "./charts.js";
import { morph } from "./morph.js";

const RETRY_MS = 2000;
const MIN_GAP_MS = 500;
const REST = 3; // times as long as a refresh took, so that a heavy page cannot hog the service
const OFFLINE = "The service cannot be reached. Trying again…";

const main = document.querySelector("main");
const toast = document.getElementById("toast");
let timer = null;
let stream = null;
let latest = 0; // the number of the newest refresh; the replies to older ones are dropped
let busy = false;
let stale = false; // an event came while busy
let gap = MIN_GAP_MS;

// The address, held to the board on show even when another becomes the latest.
function address() {
  const url = new URL(location);
  if (main.dataset.board) url.searchParams.set("board", main.dataset.board);
  return url;
}

function refreshIn(ms) {
  timer ??= setTimeout(refresh, ms);
}

async function refresh() {
  clearTimeout(timer);
  timer = null;
  const [number, start] = [++latest, performance.now()];
  [busy, stale] = [true, false];
  const page = await readPage();
  if (number !== latest) return;
  busy = false;
  if (!page) {
    toast.textContent = OFFLINE;
    return refreshIn(RETRY_MS);
  }
  if (toast.textContent === OFFLINE) toast.textContent = "";
  // A mistyped filter leaves the page, and the control to correct it with, in place.
  const refusal = page.querySelector("[data-refusal]");
  if (refusal && document.activeElement.form) say(refusal.textContent);
  else morph(main, page.querySelector("main"));
  document.title = page.title;
  gap = Math.max(MIN_GAP_MS, REST * (performance.now() - start));
  follow();
  await drawCharts();
}

async function readPage() {
  try {
    const response = await fetchPage(address());
    if (response.redirected) location.reload();
    if (response.redirected || response.status >= 500) return null;
    return new DOMParser().parseFromString(await response.text(), "text/html");
  } catch {
    return null;
  }
}

// A hidden tab rests. It gives up its stream too, as a browser allows a site only six.
function follow() {
  const { events, poll } = document.hidden ? {} : main.dataset;
  if (!events || stream?.readyState === EventSource.CLOSED) {
    stream?.close();
    stream = null;
  }
  if (events && !stream) stream = listen(events);
  if (stale) refreshIn(gap);
  else if (poll) refreshIn(Math.max(gap, 1000 * poll));
}

function listen(url) {
  const source = new EventSource(url);
  const changed = () => (busy ? (stale = true) : refreshIn(gap));
  for (const name of ["status", "end", "error"]) source.addEventListener(name, changed);
  source.addEventListener("end", () => source.close());
  return source;
}

function say(text) {
  toast.textContent = text;
  setTimeout(() => toast.textContent === text && (toast.textContent = ""), 6000);
}

main.addEventListener("change", ({ target }) => {
  if (target.form?.id !== "view" || !target.reportValidity()) return;
  const url = address();
  const values = new FormData(target.form).getAll(target.name).map((value) => value.trim()).filter(Boolean);
  // Without any `entry` the best few are drawn, so none at all is an empty one.
  if (target.type === "checkbox" && !values.length) values.push("");
  url.searchParams.delete(target.name);
  for (const value of values) url.searchParams.append(target.name, value);
  if (target.closest("#ranking header")) url.searchParams.delete("entry_offset");
  if (!main.dataset.board) url.searchParams.delete("offset");
  history.replaceState(null, "", url);
  refresh();
});

main.addEventListener("submit", (event) => event.preventDefault());

main.addEventListener("click", async ({ target }) => {
  const button = target.closest("[data-post]");
  if (!button || !confirm(button.dataset.confirm)) return;
  await post(button.dataset.post).catch((error) => say(error.message));
  refresh();
});

document.addEventListener("visibilitychange", () => (document.hidden ? follow() : refresh()));
follow();
drawCharts();
