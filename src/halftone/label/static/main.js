// Connects the keyboard and the mouse to the commands.

import * as commands from "./commands.js";
import { openPicker } from "./picker.js";
import { cards, openTab, refresh, rememberKeys, rememberTab, start, store, undo } from "./store.js";
import { $, KEYS, draw, figures, isEnlarged, toast } from "./view.js";

// A second Enter this soon after a new page, or after the scroll that follows Enter, would accept unseen photos.
const MILLISECONDS_TO_LOOK = 400;
const SIZES = { least: 90, usual: 132, most: 340, step: 1.2 };
let shown = { page: null, since: 0 };

function update() {
  const page = store.pages[store.view];
  if (page !== shown.page) shown = { page, since: performance.now() };
  draw(store.summary ? commands.acceptable().length : 0);
  rememberKeys();
}

function resize(factor) {
  const before = Number(localStorage.getItem("size")) || SIZES.usual;
  const size = Math.min(SIZES.most, Math.max(SIZES.least, before * factor));
  localStorage.setItem("size", size);
  document.body.style.setProperty("--size", `${Math.round(size)}px`);
}

function chooseClass(creating) {
  // A new class is given only to photos that were picked for it, so that classes can be made beforehand.
  const photos = !creating || store.selected.size || isEnlarged() ? commands.targets().length : 0;
  const hint = photos ? `Enter gives it to ${photos === 1 ? "this photo" : `the ${photos} selected photos`}.` : "Enter adds it to the classes.";
  const onPick = (name) => {
    const key = KEYS[store.classes.indexOf(name)];
    if (photos) commands.giveClass(name);
    else toast(`Press ${key ?? "F"} to give it to a photo.`);
    update();
  };
  openPicker({ creating, hint, onPick });
}

/** The photo beside the outlined one, or the nearest in the row above or below. */
function neighbour(key) {
  const all = cards();
  const step = key === "ArrowLeft" || key === "ArrowUp" ? -1 : 1;
  if (key === "ArrowLeft" || key === "ArrowRight" || isEnlarged()) return all[all.indexOf(store.cursor) + step];
  const box = (card) => figures.get(card).getBoundingClientRect();
  const from = box(store.cursor);
  const distance = (to) => 100 * Math.abs(to.top - from.top) + Math.abs(to.left + to.right - from.left - from.right);
  const beyond = all.filter((card) => step * (box(card).top - from.top) > from.height / 2);
  return beyond.sort((a, b) => distance(box(a)) - distance(box(b)))[0];
}

function move({ key, shiftKey }) {
  const card = store.cursor && neighbour(key);
  if (!card) return;
  if (shiftKey) store.selected.add(store.cursor).add(card);
  commands.moveTo(card);
}

function changeTab({ shiftKey }) {
  const views = [...document.querySelectorAll("[data-view]:not([hidden])")].map((tab) => tab.dataset.view);
  openTab(views.at((views.indexOf(store.view) + (shiftKey ? -1 : 1)) % views.length));
}

function accept() {
  if (performance.now() - shown.since < MILLISECONDS_TO_LOOK && !isEnlarged()) return;
  shown.since = performance.now();
  commands.accept();
}

const COMMANDS = {
  accept,
  other: () => commands.giveOther(),
  none: commands.giveNone,
  skip: commands.skip,
  drop: commands.drop,
  keepOne: commands.keepOne,
  undo,
  move,
  changeTab,
  select: ({ shiftKey }) => store.cursor && commands.select(store.cursor, shiftKey),
  clear: () => (isEnlarged() ? $("#large").close() : store.selected.clear()),
  create: () => chooseClass(true),
  find: () => chooseClass(false),
  enlarge: () => (isEnlarged() ? $("#large").close() : store.cursor && $("#large").showModal()),
  larger: () => resize(SIZES.step),
  smaller: () => resize(1 / SIZES.step),
  help: () => $("#help").showModal(),
};
const COMMAND_KEYS = {
  ...{ enter: "accept", a: "other", e: "none", s: "skip", d: "drop", delete: "drop", o: "keepOne" },
  ...{ z: "undo", u: "undo", x: "select", escape: "clear", n: "create", f: "find", "/": "find", t: "changeTab" },
  ...{ " ": "enlarge", "+": "larger", "=": "larger", "-": "smaller", "?": "help" },
  ...{ arrowleft: "move", arrowright: "move", arrowup: "move", arrowdown: "move" },
};

document.addEventListener("keydown", (event) => {
  const key = event.key.toLowerCase();
  if ($("#picker").open || $("#help").open || event.altKey) return;
  if ((event.ctrlKey || event.metaKey) && (key !== "z" || event.shiftKey)) return;
  // A control in a dialog that has just closed still has the focus, but takes no keys.
  const onControl = event.target.matches("button, input") && !event.target.closest("dialog:not([open])");
  if ((key === "enter" || key === " ") && onControl) return;
  // By the key's place too, since on some layouts the digits need Shift.
  const digit = KEYS.includes(key) ? key : !event.shiftKey && event.code.match(/^Digit(\d)$/)?.[1];
  const command = COMMAND_KEYS[key];
  if (!digit && !command) return;
  event.preventDefault();
  // A key that is held down must not answer one photo after another.
  if (store.loading || !store.summary || (event.repeat && command !== "move")) return;
  if (digit) commands.giveClass(store.classes[KEYS.indexOf(digit)]);
  else COMMANDS[command](event);
  update();
});

document.addEventListener("click", (event) => {
  const hit = (selector) => event.target.closest(selector);
  if (event.target.matches("dialog") || hit("#large")) return hit("dialog").close();
  if (store.loading || !store.summary) return;
  if (hit("[data-view]")) openTab(hit("[data-view]").dataset.view);
  else if (hit("[data-command]")) COMMANDS[hit("[data-command]").dataset.command](event);
  else if (hit(".give")) commands.giveClass(hit("li").name);
  else if (hit(".forget")) store.classes.splice(store.classes.indexOf(hit("li").name), 1);
  else if (hit(".other")) commands.giveOther([hit("figure").card]);
  else if (hit("figure")) commands.select(hit("figure").card, event.shiftKey);
  else if (hit("#several input")) {
    store.several = event.target.checked;
    event.target.blur();
  } else return;
  update();
});

document.addEventListener("dblclick", (event) => event.target.closest(".photo") && (COMMANDS.enlarge(), update()));
// A clicked button must not keep the focus, or Enter and Space would press it again.
document.addEventListener("mousedown", (event) => event.target.closest("button") && event.preventDefault());
window.addEventListener("focus", refresh);
window.addEventListener("beforeunload", (event) => store.saving && event.preventDefault());
window.addEventListener("pagehide", rememberTab);

store.onChange = update;
resize(1);
start();
