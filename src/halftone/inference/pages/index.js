// Class and file names are users' text, so they are only ever set as textContent.
const MOST_CLASSES_NAMED = 12;
const byId = (id) => document.getElementById(id);
const element = (tag, properties) => Object.assign(document.createElement(tag), properties);
const percent = (share) => `${(100 * share).toFixed(1)}%`;
const health = fetch("health").then((response) => response.json());

async function describe() {
  const { model, classes, promise } = await health;
  const more = classes.length - MOST_CLASSES_NAMED;
  let text = `Classes: ${classes.slice(0, MOST_CLASSES_NAMED).join(", ")}${more > 0 ? ` and ${more} more` : ""}.`;
  if (promise) text += ` At least ${percent(promise.precision)} of accepted answers are right, with 90% confidence.`;
  document.title = byId("model").textContent = model;
  byId("about").textContent = text;
}

async function classify(file) {
  const body = new FormData();
  body.append("files", file);
  const response = await fetch(`predict?top=3&unknown=${(await health).tells_unknown}`, { method: "POST", body });
  const content = await response.json();
  if (!response.ok) throw new Error(content.detail);
  return content[0];
}

function fill(card, answer) {
  card.querySelector("h2").textContent = answer.labels ? answer.labels.join(", ") || "No label" : answer.label;
  const tag = (textContent, className) => card.querySelector(".tags").append(element("span", { textContent, className }));
  if (answer.accepted === true) tag("accepted", "good");
  if (answer.accepted === false) tag("needs a look", "doubtful");
  if (answer.known === false) tag("unlike the training photos", "doubtful");
  for (const { label, probability } of answer.top) {
    card.querySelector(".ranking").append(
      element("span", { textContent: label }),
      element("progress", { value: probability }),
      element("span", { textContent: percent(probability), className: "share" }),
    );
  }
}

function add(files) {
  for (const file of [...files].reverse()) {
    const card = byId("card").content.firstElementChild.cloneNode(true);
    const picture = card.querySelector("img");
    picture.onerror = () => picture.remove(); // browsers show no TIFF or HEIC, which the model still reads
    picture.src = URL.createObjectURL(file);
    card.querySelector(".name").textContent = file.name;
    byId("answers").prepend(card);
    classify(file).then(
      (answer) => fill(card, answer),
      (error) => {
        card.classList.add("failed");
        card.querySelector("h2").textContent = error instanceof TypeError ? "The server did not answer." : error.message;
      },
    );
  }
}

byId("files").addEventListener("change", ({ target }) => {
  add(target.files);
  target.value = "";
});
document.addEventListener("paste", (event) => add(event.clipboardData.files));
for (const kind of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(kind, (event) => {
    event.preventDefault();
    document.body.classList.toggle("dragging", kind === "dragover");
    if (kind === "drop") add(event.dataTransfer.files);
  });
}
describe();
