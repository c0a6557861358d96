"use strict";
// Users' text reaches the page only through textContent and attributes, never as markup.
const $ = (selector, within = document) => within.querySelector(selector);
const data = JSON.parse($("#data").textContent);
const images = new Map(Object.values(data.images).map((image) => [image.id, image]));
const MOST_CLASSES = 200;
// Without classes, an image's objects or its caption take its label's place.
for (const image of data.classes.length ? [] : images.values()) {
  Object.assign(image, { label: image.annotations || image.label, annotations: "" });
}

function element(tag, text = "", properties = {}) {
  return Object.assign(document.createElement(tag), { textContent: text }, properties);
}
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const source = (image) => `data:image/jpeg;base64,${image.jpeg}`;
const titleOf = ({ id }) => id.replaceAll("_", " ").replace(/\b(cmyk|exif|gps)\b|^./g, (start) => start.toUpperCase());

// Decisions. One is "", "keep", "drop" or "relabel:CLASS". Those made here lie over those of the edits file.

const STORE = `trainready-review-1-${data.dataset}`;
const decides = (edit) => ["keep", "relabel", "drop"].includes(edit.action);
const isDecision = (edit) => decides(edit) && images.has(edit.id);
const fits = (edit) => ["", images.get(edit.id).hash].includes(edit.content_hash);
const inFile = new Map();
for (const action of ["keep", "relabel", "drop"]) {
  for (const edit of data.edits.filter((edit) => edit.action === action && isDecision(edit) && fits(edit))) {
    inFile.set(edit.id, action === "relabel" ? `relabel:${edit.value}` : action);
  }
}
const undoable = [];
let madeHere = new Map();

const decisionOf = (image) => madeHere.get(image.id)?.decision ?? inFile.get(image.id) ?? "";
const actionOf = (decision) => decision.split(":", 1)[0];
const classOf = (decision) => decision.slice("relabel:".length);

function load() {
  try {
    // A decision lapses once the picture, or what the edits file says of it, is no longer what it was made on.
    const stands = ([id, { hash, over }]) =>
      images.has(id)
        ? images.get(id).hash === hash && (inFile.get(id) ?? "") === over
        : !over && !data.edits.some((edit) => edit.id === id && decides(edit));
    madeHere = new Map(JSON.parse(localStorage.getItem(STORE) ?? "[]").filter(stands));
  } catch {
    $("#unsaved").hidden = false;
  }
}

function store() {
  try {
    localStorage.setItem(STORE, JSON.stringify([...madeHere]));
  } catch {
    $("#unsaved").hidden = false;
  }
}

function apply(changes) {
  for (const [image, decision] of changes) {
    const over = inFile.get(image.id) ?? "";
    if (decision === over) madeHere.delete(image.id);
    else madeHere.set(image.id, { decision, over, hash: image.hash });
  }
  store();
  const changed = new Set(changes.map(([image]) => image));
  cards.filter((card) => changed.has(card.image)).forEach(drawDecision);
  drawCounts();
}

function decide(changes) {
  const changed = changes.filter(([image, decision]) => decision !== decisionOf(image));
  if (!changed.length) return;
  undoable.push({ finding, position, before: changed.map(([image]) => [image, decisionOf(image)]) });
  apply(changed);
  const heldOut = changed.filter(([image, decision]) => image.split !== data.train && !["", "keep"].includes(decision));
  const caveat = heldOut.length ? ` This changes ${heldOut[0][0].split}, so its scores will not compare with others'.` : "";
  if (changed.length > 1 || caveat) say(`Decided on ${counted(changed.length, "image")}.${caveat}`);
}

function undo() {
  const step = undoable.pop();
  if (!step) return;
  apply(step.before);
  if (step.finding !== finding) openFinding(step.finding);
  focusCard(step.position);
  say(`Undid the decision on ${counted(step.before.length, "image")}.`);
}

function editRows() {
  const isReplaced = (edit) => decides(edit) && madeHere.has(edit.id);
  // The user's own columns, such as a note, pass to the row that takes an edit's place.
  const replaced = new Map(data.edits.filter(isReplaced).map((edit) => [edit.id, edit]));
  const rows = data.edits.filter((edit) => !isReplaced(edit));
  for (const id of [...madeHere.keys()].sort(new Intl.Collator("en", { numeric: true }).compare)) {
    const { decision, hash } = madeHere.get(id);
    const action = actionOf(decision);
    if (action) rows.push({ ...replaced.get(id), id, action, value: classOf(decision), content_hash: hash });
  }
  return rows;
}

function download() {
  const rows = editRows();
  const columns = [...new Set([...data.columns, ...rows.flatMap(Object.keys)])];
  const cell = (text = "") => {
    // The apostrophe keeps a spreadsheet from running a name as a formula, and the reader takes it off.
    const inert = /^\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|^[\t\r]/.test(text) ? `'${text}` : text;
    return /[",;\s]/.test(inert) ? `"${inert.replaceAll('"', '""')}"` : inert;
  };
  const text = [columns, ...rows.map((row) => columns.map((name) => row[name]))].map((row) => `${row.map(cell)}\n`).join("");
  // Without the byte order mark, Excel reads what is not ASCII in the local code page.
  const file = new Blob([/[^\0-\x7f]/.test(text) ? "\ufeff" : "", text], { type: "text/csv" });
  element("a", "", { href: URL.createObjectURL(file), download: "edits.csv" }).click();
  say(`Downloaded ${counted(rows.length, "edit")}. Give the file as the edits setting, and run again.`);
}

// Drawing

let finding = null;
let cards = [];
let position = 0;
let silence;

for (const each of data.findings) {
  each.sets = each.sets.map((set) => set.map(([row, note, suggestion]) => ({ image: data.images[row], note, suggestion })));
  each.images = [...new Set(each.sets.flat().map((pick) => pick.image))];
  each.hasCopies = each.sets.some((set) => set.length > 1);
  each.suggests = each.sets.flat().some((pick) => pick.suggestion !== null);
  each.link = element("a", "", { href: `#${each.id}`, className: each.state ? "absent" : each.severity });
  each.link.append(element("span", titleOf(each)), element("small"));
  each.link.addEventListener("click", (event) => (event.preventDefault(), openFinding(each), focusCard(position)));
  $("#findings").append(each.link);
}

function say(text) {
  $("#said").textContent = text;
  clearTimeout(silence);
  silence = setTimeout(() => ($("#said").textContent = ""), 4000);
}

function prose(target, text) {
  target.replaceChildren(...text.split(/`([^`\n]+)`/).map((piece, index) => (index % 2 ? element("code", piece) : piece)));
}

function openFinding(chosen) {
  finding?.link.removeAttribute("aria-current");
  finding = chosen;
  finding.link.setAttribute("aria-current", "true");
  finding.link.scrollIntoView({ block: "nearest", inline: "center" });
  history.replaceState(null, "", finding.link.hash);
  $("#title").textContent = titleOf(finding);
  const severity = finding.severity === "info" ? "note" : finding.severity;
  Object.assign($("#severity"), { textContent: severity, className: `chip ${finding.severity}` });
  Object.assign($("#state"), { textContent: finding.state, className: `chip ${finding.state === "resolved" ? "pass" : "absent"}` });
  prose($("#message"), finding.message);
  prose($("#remedy"), finding.remedy + (finding.images.some((image) => image.isDropped && inFile.get(image.id) !== "drop") ? " An image that you keep stays in train, whatever its flags." : ""));
  $("#left-out").hidden = !finding.leftOut;
  prose($("#left-out"), `The page leaves out ${counted(finding.leftOut, "more image")} with this flag, and no choice here touches them.`);
  nearView.disconnect();
  const sets = finding.sets.map((picks) => {
    const set = element("div", "", { className: "set" });
    set.append(...picks.map((pick) => makeCard(pick, picks)));
    return set;
  });
  cards = sets.flatMap((set) => [...set.children]);
  $("#sets").className = `${finding.hasCopies ? "copies" : ""} ${finding.suggests ? "suggests" : ""}`;
  $("#sets").replaceChildren(...sets);
  $("#whole").replaceChildren($("#undecided"), ...wholeChoices());
  position = Math.max(0, cards.findIndex((card) => !decisionOf(card.image)));
  cards[position].tabIndex = 0;
  scrollTo(0, 0);
  drawCounts();
}

// Two thousand pictures take a second to hand to the browser, so each goes when it is about to be seen.
const nearView = new IntersectionObserver(
  (entries) => {
    for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
      $("img", target).src = source(target.image);
      nearView.unobserve(target);
    }
  },
  { rootMargin: "1200px" },
);

function makeCard(pick, set) {
  const card = Object.assign($("#card").content.firstElementChild.cloneNode(true), pick, { set });
  const { image, note, suggestion } = pick;
  const sizeTells = !note || set.some((other) => other.image.size !== image.size);
  card.title = [image.label, image.annotations, note, image.name, image.id].filter(Boolean).join("\n");
  $("img", card).alt = image.label;
  if (image.jpeg) nearView.observe(card);
  else $("img", card).remove();
  $(".label strong", card).textContent = image.label;
  Object.assign($(".label span", card), { textContent: image.split, className: image.split === data.train ? "" : "held-out" });
  $(".about", card).textContent = [image.annotations, sizeTells && image.size, note].filter(Boolean).join(" · ");
  $(".id", card).append(element("bdi", image.name || image.id));
  Object.assign($(".suggestion", card), { textContent: `→ ${suggestion}`, hidden: suggestion === null });
  $("[data-action=relabel]", card).disabled = !data.classes.length;
  drawDecision(card);
  return card;
}

function drawDecision(card) {
  const decision = decisionOf(card.image);
  const { image } = card;
  const action = actionOf(decision);
  // The last conversion knew only the edits file, so it says nothing of an image that was decided here.
  const fate = image.isDropped && !madeHere.has(image.id) && action !== "drop" && "Left out";
  const words = [fate, { keep: "Keep", drop: "Drop", relabel: `→ ${classOf(decision)}` }[action]].filter(Boolean).join(" ");
  card.className = `card ${action}`;
  card.setAttribute("aria-label", [image.label, image.split, card.note, words || "undecided"].filter(Boolean).join(", "));
  $(".decision", card).textContent = words;
  for (const button of $(".choices", card).children) button.setAttribute("aria-pressed", button.dataset.action === action);
}

function drawCounts() {
  for (const each of data.findings) {
    const done = each.images.filter(decisionOf).length;
    $("small", each.link).textContent = `${done.toLocaleString("en")} / ${each.images.length.toLocaleString("en")}`;
    each.link.style.setProperty("--done", `${(100 * done) / each.images.length}%`);
  }
  const decided = [...images.values()].filter(decisionOf).length;
  const fresh = madeHere.size ? `, ${madeHere.size.toLocaleString("en")} not in the edits file yet` : "";
  $("#progress").textContent = `${decided.toLocaleString("en")} of ${counted(images.size, "image")} decided${fresh}`;
  $("#undo").disabled = !undoable.length;
  if (!finding) return;
  const undecided = finding.images.filter((image) => !decisionOf(image)).length;
  $("#undecided").textContent = undecided ? `For the ${undecided.toLocaleString("en")} undecided:` : "All are decided.";
  for (const button of $("#whole").querySelectorAll("button")) button.disabled = !button.changes().length;
}

// Choices for a whole finding. Each gives a decision for a pick in its set, and overrules none already made.

function wholeChoices() {
  const inTrain = (pick) => pick.image.split === data.train;
  const staying = (set) => set.filter((pick) => decisionOf(pick.image) !== "drop");
  const choices = {};
  if (finding.suggests) choices["Accept the suggestions"] = (pick) => pick.suggestion !== null && `relabel:${pick.suggestion}`;
  if (finding.id.endsWith("leak")) {
    choices[`Drop the copies in ${data.train}`] = (pick, set) => inTrain(pick) && !staying(set).every(inTrain) && "drop";
  } else if (finding.hasCopies && finding.id !== "label_conflict") {
    choices[`Leave one of each in ${data.train}`] = (pick, set) => {
      const copies = staying(set).filter(inTrain);
      return inTrain(pick) && pick !== (copies.find((copy) => decisionOf(copy.image)) ?? copies[0]) && "drop";
    };
  }
  choices["Keep all"] = () => "keep";
  choices["Drop all"] = () => "drop";
  return Object.entries(choices).map(([words, choose]) => {
    const undecided = (set) => set.filter((pick) => !decisionOf(pick.image));
    const changes = () => [
      ...new Map(finding.sets.flatMap((set) => undecided(set).map((pick) => [pick.image, choose(pick, set)])).filter(([, d]) => d)),
    ];
    return element("button", words, { type: "button", changes, onclick: () => (decide(changes()), focusCard(position, false)) });
  });
}

// Moving about

function focusCard(index, scrolls = true) {
  cards[position].tabIndex = -1;
  position = Math.max(0, Math.min(cards.length - 1, index));
  cards[position].tabIndex = 0;
  cards[position].focus({ preventScroll: true });
  if (scrolls) cards[position].scrollIntoView({ block: "nearest" });
}

function focusRow(direction) {
  const from = cards[position].getBoundingClientRect();
  let best = { index: position, distance: Infinity, top: null };
  for (let index = position + direction; cards[index]; index += direction) {
    const { top, left } = cards[index].getBoundingClientRect();
    if (Math.abs(top - from.top) < 20) continue;
    if (best.top !== null && Math.abs(top - best.top) > 20) break;
    if (Math.abs(left - from.left) < best.distance) best = { index, distance: Math.abs(left - from.left), top };
  }
  focusCard(best.index);
}

function turn(direction) {
  openFinding(data.findings.at((data.findings.indexOf(finding) + direction) % data.findings.length));
  focusCard(position);
}

function decideCard(decision, advances) {
  const { image } = cards[position];
  // Saying that an image has the class that it has is keeping it.
  decide([[image, decision === `relabel:${image.label}` ? "keep" : decision]]);
  focusCard(position + advances, advances);
}

function accept(advances) {
  const { suggestion } = cards[position];
  if (suggestion !== null) decideCard(`relabel:${suggestion}`, advances);
}

function enlarge() {
  const { set } = cards[position];
  const figures = set.filter((pick) => pick.image.jpeg).map(({ image, note }) => {
    const [figure, caption] = [element("figure"), element("figcaption")];
    const about = [image.split, image.annotations, note, image.size, image.name].filter(Boolean).join(" · ");
    caption.append(element("strong", image.label), element("span", about), element("code", image.id));
    figure.append(element("img", "", { src: source(image), alt: image.label }), caption);
    return figure;
  });
  $("#enlarged").replaceChildren(...figures);
  if (figures.length) $("#enlarged").showModal();
}

// The list of classes

const picker = $("#picker");
const search = $("input", picker);
let chosen = 0;
let advancesAfterPicking = false;

function pickClass(advances) {
  if (!data.classes.length) return say("This dataset has no classes.");
  const { image } = cards[position];
  advancesAfterPicking = advances;
  Object.assign($("img", picker), { hidden: !image.jpeg, alt: image.label }, image.jpeg && { src: source(image) });
  $(".subject p", picker).replaceChildren("Labelled ", element("strong", image.label));
  search.value = "";
  listClasses();
  picker.showModal();
  search.focus();
}

function listClasses() {
  const { image, suggestion, set } = cards[position];
  const hints = new Map(suggestion === null ? [] : [[suggestion, "suggested"]]);
  for (const { label } of set.map((pick) => pick.image)) {
    if (label !== image.label && data.classes.includes(label) && !hints.has(label)) hints.set(label, "its copy's label");
  }
  const typed = search.value.trim().toLowerCase();
  const rank = (name) => (name.toLowerCase() === typed ? 0 : name.toLowerCase().startsWith(typed) ? 1 : 2);
  const names = [...new Set([...hints.keys(), ...data.classes])].filter((name) => name.toLowerCase().includes(typed));
  const options = names.sort((a, b) => rank(a) - rank(b)).slice(0, MOST_CLASSES).map((name, index) => {
    const option = element("li", "", { id: `class-${index}`, role: "option" });
    option.append(element("span", name), element("small", hints.get(name) ?? (name === image.label ? "its label now" : "")));
    option.onclick = () => (picker.close(), decideCard(`relabel:${name}`, advancesAfterPicking));
    return option;
  });
  $("#classes").replaceChildren(...options);
  const more = names.length - options.length;
  $("#more-classes").textContent = more ? `Type to find the other ${more.toLocaleString("en")}.` : names.length ? "" : "No class has that in its name.";
  highlight(0);
}

function highlight(index) {
  const options = [...$("#classes").children];
  chosen = Math.max(0, Math.min(options.length - 1, index));
  options.forEach((option, each) => option.setAttribute("aria-selected", each === chosen));
  search.setAttribute("aria-activedescendant", options[chosen]?.id ?? "");
  options[chosen]?.scrollIntoView({ block: "nearest" });
}

// Keys and clicks

const CARD_KEYS = {
  k: () => decideCard("keep", true),
  d: () => decideCard("drop", true),
  r: () => pickClass(true),
  a: () => accept(true),
  c: () => decideCard("", false),
  n: () => turn(1),
  p: () => turn(-1),
  arrowleft: () => focusCard(position - 1),
  arrowright: () => focusCard(position + 1),
  arrowup: () => focusRow(-1),
  arrowdown: () => focusRow(1),
  home: () => focusCard(0),
  end: () => focusCard(cards.length - 1),
};
const PICKER_KEYS = {
  arrowup: () => highlight(chosen - 1),
  arrowdown: () => highlight(chosen + 1),
  enter: () => $("#classes").children[chosen]?.click(),
};

function actionFor(event) {
  const key = event.key.toLowerCase();
  if (picker.open) return event.target === search && !event.isComposing && PICKER_KEYS[key];
  if ($("#enlarged").open) return key === " " && (() => $("#enlarged").close());
  if (event.ctrlKey || event.metaKey || event.altKey) return key === "z" && !event.shiftKey && undo;
  if (key === " ") return event.target.matches(".card") && enlarge;
  return { u: undo, s: download, ...(finding && CARD_KEYS) }[key];
}

addEventListener("keydown", (event) => {
  const action = actionFor(event);
  if (!action) return;
  event.preventDefault();
  action();
});

$("#sets")?.addEventListener("click", (event) => {
  const card = event.target.closest(".card");
  if (!card) return;
  focusCard(cards.indexOf(card), false);
  const action = event.target.dataset.action;
  if (event.target.closest(".frame")) enlarge();
  else if (action === actionOf(decisionOf(card.image))) decideCard("", false);
  else if (action === "accept") accept(false);
  else if (action === "relabel") pickClass(false);
  else if (action) decideCard(action, false);
});
search.addEventListener("input", listClasses);
$("button", picker).addEventListener("click", () => picker.close());
$("#enlarged").addEventListener("click", () => $("#enlarged").close());
$("#undo").addEventListener("click", undo);
$("#download").addEventListener("click", download);
// Another tab of this page has decided something.
addEventListener("storage", () => (load(), cards.forEach(drawDecision), drawCounts()));

function openFromAddress() {
  openFinding(data.findings.find((each) => `#${each.id}` === location.hash) ?? data.findings.find((each) => !each.state) ?? data.findings[0]);
  focusCard(position, position > 0);
}

load();
store();
const misfits = data.edits.filter((edit) => isDecision(edit) && !fits(edit)).length;
$("#misfits").hidden = !misfits;
$("#misfits").textContent = `Not shown: ${counted(misfits, "edit")} made for another picture than the one now at that id. A new decision replaces such an edit.`;
drawCounts();
if (data.findings.length) {
  openFromAddress();
  addEventListener("hashchange", openFromAddress);
}
