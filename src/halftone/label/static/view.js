// Draws the store. Names of files and classes only ever become text nodes.

import { cards, isDone, isMultiLabel, stateOf, store } from "./store.js";

export const $ = (selector) => document.querySelector(selector);
export const isEnlarged = () => $("#large").open;
export const KEYS = [..."1234567890"];

const HEADINGS = {
  typical: ["Typical photos", "Select those of one kind, and press N to name their class. Two classes bring suggestions."],
  random: ["Drawn at random", "These measure the model, so it suggests nothing. Please answer every one."],
  skipped: ["Skipped", "Those drawn at random come first, since each of them widens the score's interval."],
};
const INTRODUCTIONS = {
  suspects: "The model doubts these training labels. Many are only hard photos. Fix the wrong ones, and confirm the rest for good.",
  copies: "The photos of each group seem to be copies of one picture. Drop those that you do not want, and keep the rest.",
};
const NOTHING_LEFT = {
  label: ["Every photo has an answer", "Run dvc repro to train on them. halftone add brings in more photos."],
  suspects: ["No suspect labels", "Validation and test labels are not listed: fixing only those that the model disputes would raise its score."],
  copies: ["No copies to look at", "Resized, recompressed, cropped and mirrored copies would be listed here."],
  skipped: ["No more skipped photos", ""],
};

const count = (number) => number.toLocaleString("en");
const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
const percent = (share) => (100 * share).toFixed(1);

export function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children.filter(Boolean));
  return node;
}

function tinted(node, name) {
  // The golden angle keeps the hues of neighbouring classes far apart.
  node.style.setProperty("--hue", (250 + 137.5 * store.classes.indexOf(name)) % 360);
  return node;
}

const keyOf = (name) => KEYS[store.classes.indexOf(name)];
const keyCap = (name) => tinted(element("kbd", "tinted", keyOf(name) ?? "·"), name);

function chips(names, className = "") {
  if (!names.length) return [element("span", `chip plain ${className}`, "no label")];
  return names.map((name) => tinted(element("span", `chip ${className}`, name), name));
}

function heading(section) {
  const size = element("small", "", String(section.cards.length));
  if (section.kind === "copies") {
    const warning = section.disagrees && element("small", "warning", "Their labels disagree");
    return element("h2", "", plural(section.cards.length, "version"), warning);
  }
  if (!section.labels) return element("h2", "", HEADINGS[section.kind][0], element("small", "", HEADINGS[section.kind][1]));
  const names = section.labels.flatMap((name) => [keyCap(name), element("span", "name", name)]);
  const lead = element("small", "", section.kind === "suspect" ? "Labelled" : "Looks like");
  return element("h2", "", lead, ...(names.length ? names : ["no label"]), size);
}

function caption(card) {
  const { labels, skipped, dropped } = stateOf(card);
  if (dropped) return [element("span", "chip plain", "dropped")];
  if (labels && (isDone(card) || store.view === "copies")) return chips(labels);
  if (skipped || store.view === "copies" || isDone(card))
    return [element("span", "chip plain", skipped ? "skipped" : "unlabelled")];
  const offer = card.other && element("button", "other", `or ${card.other.join(", ") || "no label"}`);
  if (offer) offer.tabIndex = -1;
  if (card.rejected) return [element("span", "needs", "Which?"), offer];
  const share = card.probability ?? card.doubt;
  const certainty = share && element("span", "soft", `${Math.round(100 * share)}%`);
  if (certainty) certainty.title = card.doubt ? "How much likelier the model finds the other answer" : "How sure the model is";
  return [certainty, offer];
}

// The elements of the page that is drawn, by card.
export const figures = new Map();
let drawn = null;

// Enter accepts only photos that have been on the screen.
const watcher = new IntersectionObserver(
  (entries) => {
    for (const entry of entries) entry.target.parentNode.card.inSight ||= entry.intersectionRatio >= 0.5;
    store.onChange();
  },
  { threshold: 0.5 },
);

function figure(card) {
  const image = element("img", "");
  Object.assign(image, { src: `images/${card.id}`, alt: card.file, title: card.file, draggable: false });
  const badge = card.unusual && element("span", "badge", "unusual");
  if (badge) badge.title = "Unlike every labelled photo. It may be of a new class.";
  const name = store.view === "copies" && element("p", "file", card.file);
  const node = element("figure", "", element("div", "photo", image, badge), name, element("figcaption", ""));
  node.style.setProperty("--aspect", Math.min(2.2, Math.max(0.8, card.aspect)));
  node.card = card;
  figures.set(card, node);
  watcher.observe(node.firstChild);
  return node;
}

function drawPage() {
  figures.clear();
  watcher.disconnect();
  const sections = store.pages[store.view].sections.map((section) => {
    return element("section", section.kind, heading(section), element("div", "cards", ...section.cards.map(figure)));
  });
  const [title, advice] = NOTHING_LEFT[store.view];
  const introduction = INTRODUCTIONS[store.view] && element("p", "introduction", INTRODUCTIONS[store.view]);
  const nothing = element("div", "nothing", element("h2", "", title), element("p", "", advice));
  $("#grid").replaceChildren(...(sections.length ? [introduction, ...sections].filter(Boolean) : [nothing]));
  $("#grid").scrollTop = 0;
}

/** Replaces children only when `content` has changed, so that a click in progress keeps its target. */
function redraw(node, content, children) {
  const text = JSON.stringify(content);
  if (node.drawnFrom !== text) node.replaceChildren(...children().filter(Boolean));
  node.drawnFrom = text;
}

function drawCards() {
  for (const [card, node] of figures) {
    const state = stateOf(card);
    node.classList.toggle("cursor", card === store.cursor);
    node.classList.toggle("selected", store.selected.has(card));
    node.classList.toggle("done", isDone(card));
    node.classList.toggle("left-out", state.dropped || (state.skipped && store.view === "label"));
    redraw(node.querySelector("figcaption"), [state, isDone(card), card.rejected, store.classes], () => caption(card));
  }
}

function drawClasses() {
  const counts = new Map(store.summary.classes);
  redraw($("#classes"), [store.classes, store.summary.classes], () =>
    store.classes.map((name) => {
      const photos = element("small", "", count(counts.get(name) ?? 0));
      const give = element("button", "give", keyCap(name), element("span", "name", name), photos);
      const forget = !counts.has(name) && element("button", "forget", "×");
      if (forget) forget.title = "Remove this unused class";
      return Object.assign(element("li", "", give, forget), { name, title: name });
    }),
  );
  $("#find").hidden = store.classes.length <= KEYS.length;
  $("#none").hidden = !isMultiLabel();
  $("#several").hidden = !store.summary.anyTask;
  Object.assign($("#several input"), { checked: isMultiLabel(), disabled: store.summary.multiLabel });
}

function drawScore() {
  const { score, summary } = store;
  $("#metric").textContent = summary.multiLabel ? "Mean average precision" : "Accuracy";
  $("#value").textContent = score ? `${percent(score.value)}%` : "–";
  $("#interval").textContent = score ? `${percent(score.low)} to ${percent(score.high)}` : "";
  $("#scale").hidden = !score;
  for (const end of score ? ["low", "value", "high"] : []) $("#scale").style.setProperty(`--${end}`, score[end]);
  $("#basis").textContent = score
    ? `With its 95% interval, on ${plural(score.photos, "validation and test photo")}. Refitted after each batch.`
    : "It appears once there are two classes, and photos drawn at random have labels.";
  const skipped = score?.skipped && `The interval allows for ${plural(score.skipped, "skipped photo")} being wrong.`;
  const dropped = score && summary.droppedHeldOut && `It leaves out ${plural(summary.droppedHeldOut, "dropped photo")}.`;
  $("#caveat").textContent = [skipped, dropped].filter(Boolean).join(" ");
  $("#caveat").hidden = !(skipped || dropped);
  $("#totals").textContent = `${count(summary.labelled)} labelled · ${count(summary.open)} left`;
}

function drawTabs() {
  const { open, copies, skipped } = store.summary;
  const totals = { label: open, suspects: store.totals.suspects, copies, skipped };
  for (const tab of document.querySelectorAll("[data-view]")) {
    const { view } = tab.dataset;
    tab.ariaCurrent = view === store.view ? "page" : null;
    tab.firstElementChild.textContent = totals[view] ? count(totals[view]) : "";
    tab.hidden = view === "skipped" && !skipped && view !== store.view;
  }
}

function drawFooter(accepting) {
  const open = cards().filter((card) => !isDone(card)).length;
  const verb = { label: "Accept", suspects: "Confirm", copies: "Keep" }[store.view];
  const noun = { label: "suggestion", suspects: "label", copies: "photo" }[store.view];
  const waits = open && !accepting && store.view !== "skipped";
  const onward = waits ? `${count(open)} to go` : store.view === "label" ? "Next batch" : "Next page";
  $("#accept span").textContent = accepting ? `${verb} ${plural(accepting, noun)}` : onward;
  $("#accept").classList.toggle("waiting", Boolean(waits));
  $("#accept").hidden = !cards().length;
  $("#keep-one").hidden = store.view !== "copies";
  $("#undo").disabled = !store.history.length;
  $("#selection").textContent = store.selected.size ? `${store.selected.size} selected` : "";
  Object.assign($("#progress"), { max: cards().length || 1, value: cards().length - open });
}

function drawLarge() {
  const card = store.cursor;
  if (!card) return $("#large").close();
  card.inSight = true;
  const image = $("#large img");
  if (image.card !== card) {
    // The small picture shows at once, and the full one replaces it.
    Object.assign(image, { card, src: `images/${card.id}`, alt: card.file });
    const full = Object.assign(new Image(), { src: `images/${card.id}?large=true` });
    full.onload = () => image.card === card && (image.src = full.src);
  }
  const current = stateOf(card).labels ?? (card.rejected ? null : card.suggested);
  const label = isDone(card) ? caption(card) : current ? chips(current, "guess") : [];
  const legend = store.classes.slice(0, KEYS.length).map((name) => element("span", "", keyCap(name), ` ${name}`));
  const place = `${cards().indexOf(card) + 1} of ${cards().length} · ${card.file}`;
  const lines = [element("p", "", ...label, element("span", "soft", place)), element("p", "legend", ...legend)];
  $("#large div").replaceChildren(...lines);
}

let lastCursor = null;

/** Scrolls a whole screen, and not row by row, when the outline leaves it downwards. */
function reveal(node) {
  if (!node) return;
  const isBelow = node.firstChild.getBoundingClientRect().bottom > $("#grid").getBoundingClientRect().bottom;
  // Nothing may move away under the mouse.
  if (!node.matches(":hover") || !store.selected.size) node.scrollIntoView({ block: isBelow ? "start" : "nearest" });
}

/** `accepting` is how many photos Enter would answer. */
export function draw(accepting) {
  document.body.ariaBusy = store.loading;
  $("#error").hidden = !store.error;
  $("#error").textContent = store.error;
  if (store.error) $("#large").close();
  if (!store.pages[store.view] || !store.summary) return;
  document.title = `${store.project.name} · Halftone`;
  $("#project").textContent = store.project.name;
  $("#saved").textContent = store.saving ? "Saving…" : store.error ? "" : `Saved in ${store.project.corrections}`;
  // The headings show the classes' keys, which move up when an unused class is removed.
  const page = store.pages[store.view];
  const wanted = JSON.stringify([page.id, page.sections.map((section) => section.labels?.map(keyOf))]);
  if (drawn !== wanted) drawPage();
  drawn = wanted;
  drawCards();
  drawClasses();
  drawScore();
  drawTabs();
  drawFooter(accepting);
  if (isEnlarged()) drawLarge();
  if (store.cursor !== lastCursor) reveal(figures.get(store.cursor));
  lastCursor = store.cursor;
}

export function toast(text) {
  $("#toast").textContent = text;
  $("#toast").animate({ opacity: [0, 1, 1, 0], offset: [0, 0.05, 0.85, 1] }, 3000);
}
