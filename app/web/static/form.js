// Turns the form into a request, and shows each of the service's complaints beside its field.

import { post } from "./api.js";

const form = document.getElementById("new");
const path = form.getAttribute("action");
const isStudy = path === "/studies";
const ticked = (name) => new FormData(form).getAll(name);

// A number, a JSON value or a list without its brackets. Other text is left for the service to judge.
function literal(text) {
  if (Number.isFinite(Number(text))) return Number(text);
  if (/^(true|false|null|none)$/i.test(text)) return JSON.parse(text.toLowerCase().replace("none", "null"));
  if (/^[[(].*[\])]$/.test(text) || text.includes(",")) {
    const items = text.replace(/^[[(]|[\])]$/g, "").split(",");
    return items.map((item) => item.trim()).filter(Boolean).map(literal);
  }
  return text;
}

function request() {
  const body = {};
  const optimizers = new Map(ticked("optimizer").map((name) => [name, { hyperparameters: {} }]));
  for (const control of form.querySelectorAll("select, input:not([type])")) {
    const text = control.value.trim();
    if (!text) continue;
    const value = "literal" in control.dataset ? literal(text) : text;
    const [field, optimizer, group, name] = control.name.split("/");
    if (!optimizer) body[field] = value;
    else if (optimizers.has(optimizer)) (optimizers.get(optimizer)[group] ??= {})[name] = value;
  }
  for (const flag of form.querySelectorAll("[data-flag]")) body[flag.name] = flag.checked;
  const chosen = [...optimizers].map(([name, own]) => ({ name, ...own }));
  if (!isStudy) return { ...body, optimizer: chosen[0].name, hyperparameters: chosen[0].hyperparameters };
  return { ...body, optimizers: chosen, precisions: ticked("precisions") };
}

// The most specific field on the way to `loc`; the last resort is beside the button.
function fieldAt([, ...loc]) {
  const names = ticked("optimizer");
  if (loc[0] === "optimizers" && loc.length > 1) loc[1] = names[loc[1]];
  if (loc[0] === "hyperparameters" && !isStudy) loc.unshift("optimizers", names[0]);
  for (;; loc.pop()) {
    const field = form.querySelector(`[data-field="${CSS.escape(loc.join("/"))}"]`);
    if (field) return field;
  }
}

function showProblems(problems) {
  for (const [index, { loc, msg }] of problems.entries()) {
    const field = fieldAt(loc);
    const isEmptyGroup = field.querySelector(".chips") && !field.querySelector(":checked");
    const error = Object.assign(document.createElement("p"), {
      id: `error-${index}`,
      className: "error",
      role: "alert",
      textContent: isEmptyGroup ? "Choose at least one." : msg,
    });
    field.append(error);
    field.closest("details")?.setAttribute("open", "");
    const control = field.querySelector("input, select, button");
    control.setAttribute("aria-describedby", error.id);
    if (control.localName !== "button") control.ariaInvalid = "true";
  }
  form.querySelector("[aria-describedby]").focus();
}

function clearProblems() {
  for (const error of form.querySelectorAll(".error")) error.remove();
  for (const control of form.querySelectorAll("[aria-describedby]")) {
    control.removeAttribute("aria-describedby");
    control.removeAttribute("aria-invalid");
  }
}

function showChosenOptimizers() {
  const names = ticked("optimizer");
  for (const panel of form.querySelectorAll("[data-optimizer]")) panel.hidden = !names.includes(panel.dataset.optimizer);
}

// Only the models that read the data set's kind can be chosen, and its own is the default.
function showSuitedModels() {
  const { dataset, model } = form.elements;
  const chosen = dataset.selectedOptions[0].dataset;
  model.options[0].text = `${chosen.model} (default)`;
  for (const group of model.querySelectorAll("optgroup")) group.disabled = group.dataset.kind !== chosen.kind;
  if (model.selectedOptions[0].matches(":disabled")) model.value = "";
}

function showChoices() {
  showChosenOptimizers();
  showSuitedModels();
}

form.addEventListener("change", showChoices);
// Also on coming back to the page, when the browser has restored the ticks.
addEventListener("pageshow", () => {
  form.ariaBusy = null;
  showChoices();
});
showChoices();

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  if (form.ariaBusy) return;
  form.ariaBusy = "true";
  clearProblems();
  try {
    const { id } = await post(path, request());
    location.assign(`/ui${path}/${id}`);
  } catch (error) {
    form.ariaBusy = null;
    showProblems(error.problems ?? [{ loc: [], msg: error.message }]);
  }
});
