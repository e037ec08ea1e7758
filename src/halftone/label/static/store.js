// What the page knows, and its requests to the server. The corrections file is the truth: a photo's
// `draft` is only shown until the server has answered.

const MOST_UNDOS = 300;

export const store = {
  project: null,
  view: "label",
  // The open page of each tab: {id, sections}.
  pages: {},
  totals: {},
  summary: null,
  score: undefined,
  // In the order of their keys, which never changes while the page is open.
  classes: [],
  several: false,
  // By file: {row, labels, skipped, dropped}.
  states: new Map(),
  drafts: new Map(),
  // Files that were passed over in a tab, which writes nothing.
  passed: { suspects: [], copies: [], skipped: [] },
  history: [],
  cursor: null,
  selected: new Set(),
  saving: 0,
  loading: true,
  error: "",
  onChange: () => {},
};

export const cards = () => store.pages[store.view]?.sections.flatMap((section) => section.cards) ?? [];
export const stateOf = (card) => store.drafts.get(card.file) ?? store.states.get(card.file);
export const isMultiLabel = () => store.summary.multiLabel || (store.several && store.summary.anyTask);

export function isDone(card) {
  const state = stateOf(card);
  if (store.drafts.has(card.file)) return true;
  if (store.view === "label") return state.labels !== null || state.skipped || state.dropped;
  return JSON.stringify(state.row) !== card.firstRow || store.passed[store.view].includes(card.file);
}

async function request(path, body) {
  const post = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(`api/${path}`, body === undefined ? {} : post).catch(() => {
    throw new Error("The server does not answer. Earlier answers are safe. Run `halftone label` again, and go on.");
  });
  const content = await response.json().catch(() => null);
  if (response.ok) return content;
  const known = typeof content?.detail === "string";
  throw new Error(known ? content.detail : `The server failed (${response.status}). Its terminal says why.`);
}

// Requests run one after the other, so that each answer builds on the one before.
let queue = Promise.resolve();

function enqueue(work) {
  queue = queue
    .then(work)
    .catch((error) => (store.error = error.message))
    .then(store.onChange);
  store.onChange();
  return queue;
}

function take({ states, summary }) {
  for (const [file, state] of Object.entries(states)) store.states.set(file, state);
  store.summary = summary;
  for (const [name] of summary.classes) if (!store.classes.includes(name)) store.classes.push(name);
}

const readStates = async () => take(await request("state", cards().map((card) => card.file)));

function moveToFirstOpen() {
  store.selected.clear();
  store.cursor = cards().find((card) => !isDone(card)) ?? cards()[0] ?? null;
}

async function readScore() {
  store.score = await request("score").catch(() => store.score);
  store.onChange();
}

async function newPage(view) {
  const page = await request("page", { view, passed: store.passed[view] ?? [] });
  take(page);
  for (const card of page.sections.flatMap((section) => section.cards)) {
    card.firstRow = JSON.stringify(page.states[card.file].row);
  }
  store.pages[view] = { id: crypto.randomUUID(), sections: page.sections };
  store.totals[view] = page.total;
  store.view = view;
}

function loading(work) {
  store.loading = true;
  return enqueue(async () => {
    try {
      await work();
      readScore();
    } finally {
      store.loading = false;
      if (store.summary) moveToFirstOpen();
    }
  });
}

/** An unfinished batch is taken up again. The other tabs are made anew, since labels may have changed. */
async function enter(view) {
  if (view === "label" && store.pages.label) {
    const files = store.pages.label.sections.flatMap((section) => section.cards.map((card) => card.file));
    take(await request("state", files));
    store.view = view;
    if (!cards().every(isDone)) return;
  }
  await newPage(view);
}

export function openTab(view) {
  store.error = "";
  return loading(() => enter(view));
}

/** Stays on this page if one of its answers could not be saved. */
export const nextPage = () => loading(() => cards().every(isDone) && newPage(store.view));

/** Shows what a second tab or an editor has changed. */
export const refresh = () => store.summary && enqueue(readStates);

function saving(work) {
  store.saving += 1;
  return enqueue(async () => {
    try {
      await work();
    } catch (error) {
      await readStates().catch(() => {});
      throw new Error(`Not saved: ${error.message}`);
    } finally {
      store.saving -= 1;
    }
  });
}

/** Each answer is {card, action, labels}. Together they are one step to undo. */
export function send(answers) {
  const { view } = store;
  const page = store.pages[view];
  const drafts = answers.map(({ card, action, labels }) => {
    const kept = action === "keep" || action === "drop" ? stateOf(card).labels : null;
    const draft = { labels: labels ?? kept, skipped: action === "skip", dropped: action === "drop" };
    store.drafts.set(card.file, draft);
    return [card.file, draft];
  });
  store.error = "";
  return saving(async () => {
    const sent = answers.map(({ card: { file }, action, labels }) => {
      return { file, action, labels, seen: store.states.get(file).row };
    });
    try {
      const result = await request("answers", { view, answers: sent });
      take(result);
      const changes = sent.map(({ file, seen }) => ({ file, restore: seen, seen: result.states[file].row }));
      store.history = [...store.history, { view, page, changes }].slice(-MOST_UNDOS);
    } finally {
      for (const [file, draft] of drafts) if (store.drafts.get(file) === draft) store.drafts.delete(file);
    }
  });
}

/** Goes back to the page where the answer was given. */
export function undo() {
  store.error = "";
  return saving(async () => {
    const step = store.history.at(-1);
    if (!step) return;
    const files = step.page.sections.flatMap((section) => section.cards.map((card) => card.file));
    const { states } = await request("state", files);
    // What someone else has changed since is theirs.
    const changes = step.changes.filter(({ file, seen }) => JSON.stringify(states[file].row) === JSON.stringify(seen));
    const result = await request("undo", changes);
    take({ ...result, states: { ...states, ...result.states } });
    store.history.pop();
    store.view = step.view;
    store.pages[step.view] = step.page;
    store.selected.clear();
    store.cursor = cards().find((card) => card.file === step.changes[0].file);
    if (changes.length < step.changes.length) store.error = "A row that was changed elsewhere was not undone.";
  });
}

/** So that each class has the same key in a second tab, and tomorrow. */
export function rememberKeys() {
  const { classes, several } = store;
  if (store.summary) localStorage.setItem(store.project.key, JSON.stringify({ classes, several }));
}

/** So that a reload keeps the batch and the steps to undo. */
export function rememberTab() {
  if (!store.summary) return;
  const { view, classes, passed } = store;
  const history = store.history.map((step) => ({ ...step, page: step.page.id }));
  const pages = [...store.history.map((step) => step.page), store.pages.label].filter(Boolean);
  const byId = Object.fromEntries(pages.map((page) => [page.id, page]));
  const kept = { view, classes, passed, history, byId, batch: store.pages.label?.id };
  sessionStorage.setItem(store.project.data, JSON.stringify(kept));
}

export function start() {
  return loading(async () => {
    store.project = await request("project");
    const lasting = JSON.parse(localStorage.getItem(store.project.key)) ?? { classes: [], several: false };
    const kept = JSON.parse(sessionStorage.getItem(store.project.data));
    const first = await request("state", []);
    const inUse = first.summary.classes.map(([name]) => name);
    store.classes = kept?.classes ?? lasting.classes.filter((name) => inUse.includes(name));
    store.several = lasting.several;
    if (kept) {
      store.passed = kept.passed;
      store.history = kept.history.map((step) => ({ ...step, page: kept.byId[step.page] }));
      store.pages.label = kept.byId[kept.batch];
    }
    await enter(kept?.view ?? (first.summary.open ? "label" : "suspects"));
  });
}
