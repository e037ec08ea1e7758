// What the keys and buttons do.

import { cards, isDone, isMultiLabel, nextPage, send, stateOf, store } from "./store.js";
import { isEnlarged, toast } from "./view.js";

// With several labels a photo, a selection outlives an answer, until the person moves on.
let selectionIsUsed = false;
let anchor = null;

export function targets() {
  const selected = isEnlarged() ? [] : cards().filter((card) => store.selected.has(card));
  return selected.length ? selected : [store.cursor].filter(Boolean);
}

export function moveTo(card) {
  if (selectionIsUsed) store.selected.clear();
  selectionIsUsed = false;
  store.cursor = card;
}

export function select(card, asRange) {
  const all = cards();
  const from = all.includes(anchor) ? anchor : store.cursor;
  moveTo(card);
  if (asRange) {
    const [first, last] = [all.indexOf(from), all.indexOf(card)].sort((a, b) => a - b);
    for (const one of all.slice(first, last + 1)) store.selected.add(one);
  } else {
    anchor = card;
    if (!store.selected.delete(card)) store.selected.add(card);
  }
}

/** To the next photo without an answer. */
function advance(answered) {
  for (const card of answered) store.selected.delete(card);
  const all = cards();
  const place = all.indexOf(store.cursor);
  store.cursor = [...all.slice(place), ...all.slice(0, place)].find((card) => !isDone(card)) ?? store.cursor;
}

export function answer(answers) {
  if (!answers.length) return;
  send(answers);
  advance(answers.map(({ card }) => card));
}

export function giveClass(name) {
  const chosen = targets();
  if (!chosen.length || name === undefined) return;
  if (!isMultiLabel()) return answer(chosen.map((card) => ({ card, action: "label", labels: [name] })));
  const current = (card) => stateOf(card).labels ?? card.suggested ?? [];
  const turnOff = chosen.every((card) => current(card).includes(name));
  const toggled = (card) => [...current(card).filter((other) => other !== name), ...(turnOff ? [] : [name])];
  selectionIsUsed = store.selected.size > 0;
  send(chosen.map((card) => ({ card, action: "label", labels: toggled(card) })));
}

export function giveNone() {
  if (isMultiLabel()) answer(targets().map((card) => ({ card, action: "label", labels: [] })));
}

export function giveOther(chosen = targets()) {
  answer(chosen.filter((card) => card.other).map((card) => ({ card, action: "label", labels: card.other })));
}

export function skip() {
  const chosen = targets();
  if (store.view === "label") return answer(chosen.map((card) => ({ card, action: "skip" })));
  store.passed[store.view].push(...chosen.map((card) => card.file));
  advance(chosen);
}

export const drop = () => answer(targets().map((card) => ({ card, action: "drop" })));

/** Leaves out groups that are out of sight, whose labels disagree, or that the person has begun to decide. */
export function keepOne() {
  if (store.view !== "copies") return;
  const untouched = (group) => group.cards.every((card) => card.inSight && !isDone(card) && !store.selected.has(card));
  const groups = store.pages.copies.sections.filter((group) => !group.disagrees && untouched(group));
  answer(groups.flatMap((group) => group.cards.slice(1).map((card) => ({ card, action: "drop" }))));
}

/** What Enter would answer now. */
export function acceptable() {
  const open = (isEnlarged() ? targets() : cards()).filter(
    (card) => card.inSight && !isDone(card) && !card.rejected && !store.selected.has(card),
  );
  if (store.view === "copies") return open.map((card) => ({ card, action: "keep" }));
  if (store.view === "suspects") return open.map((card) => ({ card, action: "label", labels: stateOf(card).labels }));
  return open.filter((card) => card.suggested).map((card) => ({ card, action: "accept", labels: card.suggested }));
}

/** Accepts all but the exceptions, and goes on once every photo has an answer. */
export function accept() {
  const answers = acceptable();
  for (const card of store.selected) card.rejected ||= !isDone(card);
  store.selected.clear();
  if (answers.length) send(answers);
  if (store.view === "skipped") store.passed.skipped.push(...cards().map((card) => card.file));
  const open = cards().filter((card) => !isDone(card));
  if (!open.length) return nextPage();
  if (isEnlarged()) return advance([]);
  store.cursor = open[0];
  if (!answers.length && open[0].inSight) toast("Give each photo a class, or skip it with S.");
}
