// Sends the chosen log to the service, again whenever a column is changed, and shows its answer.

import { signIn } from "./api.js";
import { drawCharts } from "./charts.js";

const input = document.getElementById("file");
const drop = document.getElementById("drop");
const result = document.getElementById("result");
let file; // the chosen log
let latest = 0; // the number of the newest request; the replies to older ones are dropped

async function diagnose(options = []) {
  if (!file) return;
  const number = ++latest;
  result.setAttribute("aria-busy", "true");
  const shown = await answerFor(file, options).catch((error) => [notice(error.message)]);
  if (number !== latest) return;
  const focused = result.contains(document.activeElement) && document.activeElement.name;
  result.replaceChildren(...shown);
  result.removeAttribute("aria-busy");
  if (focused) document.forms.columns?.elements[focused].focus();
  await drawCharts();
}

async function answerFor(file, options) {
  if (file.size > input.dataset.limit) {
    throw new Error(`This file is over ${input.dataset.limit / 2 ** 20} MiB. Use \`optbench diagnose\` for it.`);
  }
  const response = await fetch(`/ui/diagnose?${new URLSearchParams(options)}`, {
    method: "POST",
    headers: { "Content-Type": "application/octet-stream" },
    body: file,
  }).catch(() => {
    throw new Error("The service cannot be reached, or the file has changed since it was chosen. Choose it again.");
  });
  if (response.status === 401) return signIn();
  const answer = new DOMParser().parseFromString(await response.text(), "text/html").getElementById("result");
  if (!answer) throw new Error(`The service answered ${response.status}.`);
  return [...answer.children];
}

function notice(text) {
  return Object.assign(document.createElement("p"), { className: "notice bad", role: "alert", textContent: text });
}

function choose(chosen) {
  const form = chosen.name === file?.name && document.forms.columns; // the same log keeps its choices
  file = chosen;
  if (form) reread(form);
  else diagnose();
}

function reread(form, changed) {
  // Another pattern gives other columns.
  const isKept = ([name, value]) => value && (changed !== "pattern" || name === "pattern");
  diagnose([...new FormData(form)].filter(isKept));
}

// Otherwise, choosing the same file again after it has grown would be no change.
input.addEventListener("click", () => (input.value = ""));
input.addEventListener("change", () => input.files.length && choose(input.files[0]));
result.addEventListener("change", ({ target }) => reread(target.form, target.name));
result.addEventListener("submit", (event) => {
  event.preventDefault();
  if (!result.hasAttribute("aria-busy")) reread(event.target);
});

// Anywhere on the page, since a browser would otherwise leave it to open the file.
document.addEventListener("dragover", (event) => {
  event.preventDefault();
  drop.classList.add("over");
});
document.addEventListener("dragleave", () => drop.classList.remove("over"));
document.addEventListener("drop", (event) => {
  event.preventDefault();
  drop.classList.remove("over");
  if (!event.dataTransfer.files.length) return;
  input.files = event.dataTransfer.files;
  choose(input.files[0]);
});
