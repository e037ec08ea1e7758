// The dialog that makes a new class, or finds one by its name.

import { store } from "./store.js";
import { $, element } from "./view.js";

const MOST_SHOWN = 8;
const input = $("#picker input");
let options = [];
let highlighted = 0;
let settings = {};

function list() {
  const typed = input.value.trim().replace(/\s+/g, " ");
  const lower = typed.toLowerCase();
  // As in the corrections file, `Cat` is the class `cat`, but `A` and `a` may be two.
  const exact = store.classes.filter((name) => name === typed || (typed.length > 2 && name.toLowerCase() === lower));
  const place = (name) => name.toLowerCase().indexOf(lower);
  const similar = store.classes.filter((name) => place(name) >= 0 && !exact.includes(name));
  const found = similar.sort((a, b) => place(a) - place(b)).slice(0, MOST_SHOWN);
  const fresh = typed && !exact.length ? [typed] : [];
  options = settings.creating ? [...exact, ...fresh, ...(typed ? found : [])] : [...exact, ...found, ...fresh];
  const rows = options.map((name, number) => {
    const row = element("li", "", element("span", "name", name), fresh.includes(name) && element("small", "", "new class"));
    return Object.assign(row, { role: "option", ariaSelected: number === highlighted, onclick: () => pick(name) });
  });
  $("#picker ul").replaceChildren(...rows);
}

function pick(name) {
  $("#picker").close();
  if (!store.classes.includes(name)) store.classes.push(name);
  settings.onPick(name);
}

input.addEventListener("input", () => {
  highlighted = 0;
  list();
});

input.addEventListener("keydown", (event) => {
  // A dialog that has closed keeps the focus until the next frame is drawn.
  if (!$("#picker").open) return;
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (event.isComposing || !options.length || !(step || event.key === "Enter")) return;
  event.preventDefault();
  event.stopPropagation();
  if (!step) return pick(options[highlighted]);
  highlighted = (highlighted + step + options.length) % options.length;
  list();
});

/** `options` are {creating, hint, onPick}. */
export function openPicker(options) {
  settings = options;
  highlighted = 0;
  Object.assign(input, { value: "", placeholder: options.creating ? "Name of the new class" : "Find a class" });
  $("#picker p").textContent = options.hint;
  list();
  $("#picker").showModal();
}
