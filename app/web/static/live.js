// Keeps the page equal to what the server renders for its address, as data and controls change.

import { OFFLINE, RETRY_MS, readPage, say, send, unsay } from "./api.js";
import { drawCharts } from "./charts.js";
import { morph } from "./morph.js";

const MIN_GAP_MS = 500;
const REST = 3; // times as long as a refresh took, so that a heavy page cannot hog the service

const main = document.querySelector("main");
let timer = null;
let stream = null;
let latest = 0; // the number of the newest refresh; the replies to older ones are dropped
let busy = false;
let stale = false; // an event came while busy
let gap = MIN_GAP_MS;
let unseen = null; // the name of a control whose change the page's links do not have yet
let heldLink = null; // one that was clicked meanwhile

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
  const page = await readPage(address());
  if (number !== latest) return;
  busy = false;
  if (!page) {
    say(OFFLINE);
    return refreshIn(RETRY_MS);
  }
  unsay(OFFLINE);
  morph(main, page.querySelector("main"));
  const link = !main.querySelector(`[data-ignored="${unseen}"]`) && heldLink;
  unseen = heldLink = null;
  if (link) link.click();
  document.title = page.title;
  gap = Math.max(MIN_GAP_MS, REST * (performance.now() - start));
  follow();
  await drawCharts();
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

main.addEventListener("change", ({ target }) => {
  if (target.form?.id !== "view") return;
  // Entries with equal settings share a key, and so are plotted together.
  for (const other of target.type === "checkbox" ? target.form.elements : []) {
    if (other.name === target.name && other.value === target.value) other.checked = target.checked;
  }
  const url = address();
  const values = [...new Set(new FormData(target.form).getAll(target.name))].map((value) => value.trim()).filter(Boolean);
  // Without any `entry` the best few are drawn, so none at all is an empty one.
  if (target.type === "checkbox" && !values.length) values.push("");
  url.searchParams.delete(target.name);
  for (const value of values) url.searchParams.append(target.name, value);
  if (target.closest("#ranking header")) url.searchParams.delete("entry_offset");
  if (target.name === "optimizer") url.searchParams.delete("entry");
  if (!main.dataset.board) url.searchParams.delete("offset");
  history.replaceState(null, "", url);
  unseen = target.name;
  refresh();
});

main.addEventListener("submit", (event) => event.preventDefault());

main.addEventListener("click", (event) => {
  const link = event.target.closest("a[data-follows-view]");
  if (!link || !unseen) return;
  event.preventDefault();
  heldLink = link;
});

main.addEventListener("click", async ({ target }) => {
  const button = target.closest("[data-send]");
  if (!button || !confirm(button.dataset.confirm)) return;
  const { send: request, leadsTo } = button.dataset;
  try {
    await send(...request.split(" "));
  } catch (error) {
    // What was to be deleted is gone, perhaps by a try whose reply was lost.
    if (error.status !== 404) {
      say(error.message);
      return refresh();
    }
  }
  if (leadsTo) location.assign(leadsTo);
  else refresh();
});

document.addEventListener("visibilitychange", () => (document.hidden ? follow() : refresh()));
follow();
drawCharts();
