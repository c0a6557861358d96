// What the rows say of an image and its boxes, and the changes that a decision makes to them.

const SLACK_PIXELS = 1.5;
const SAME_BOX = 0.7;
const ACCEPTED_AS = { missing_box: "add_box", wrong_class: "relabel_box", loose_box: "move_box" };

const images = new Map(Object.values(data.images).map((image) => [image.id, image]));
let rowsById = new Map();

/** A row that was made for another picture than the one now at its id says nothing of this one. */
const fits = (row) => !row.content_hash || !images.get(row.id)?.hash || images.get(row.id).hash === row.content_hash;
const rowsOf = (image) => (rowsById.get(image.id) ?? []).filter(fits);
const fateOf = (image) => rowsOf(image).find(isFate)?.action;
// The file's reader trims each cell.
const classNamed = (value, classes) => classes.find((name) => name.trim() === value) ?? value;
const newLabelOf = (image) => classNamed(rowsOf(image).find((row) => row.action === "relabel")?.value, data.classes);
const isPending = (row) => !decidesTheSame(row, inFile.get(slotOf(row)));

function indexRows() {
  rowsById = new Map();
  for (const row of rows.values()) rowsById.set(row.id, [...(rowsById.get(row.id) ?? []), row]);
}

/** The changes that put `cells` in the place of an image's rows that `matches`. The user's own columns pass on. */
function replacing(image, matches, cells) {
  const old = (rowsById.get(image.id) ?? []).filter((row) => !fits(row) || matches(row));
  const row = cells && withoutBlanks({ ...old.find(fits), id: image.id, value: "", ...cells, content_hash: image.hash });
  if (row && old.length === 1 && fits(old[0]) && isSameRow({ ...old[0], content_hash: row.content_hash }, row)) return [];
  return [...old.filter((each) => !row || slotOf(each) !== slotOf(row)).map(gone), ...(row ? [[row]] : [])];
}

const setFate = (image, action) => replacing(image, isFate, action && { action });
const clearImage = (image) => replacing(image, (row) => isFate(row) || row.action === "relabel");
const clearLabel = (image) => replacing(image, (row) => row.action === "relabel");

/** Giving an image the class that it has is keeping it. Another class leaves its `keep`, and ends its `drop`. */
function setLabel(image, name) {
  if (name === image.label) return [...clearLabel(image), ...setFate(image, "keep")];
  return replacing(image, (row) => ["relabel", "drop"].includes(row.action), { action: "relabel", value: name.trim() });
}

// Boxes

const placeText = (bbox) => bbox.map((value) => Math.round(10 * value) / 10).join(" ");

function placeIn(text = "") {
  const numbers = text.split(/[\s,[\]()]+/).filter(Boolean).map(Number);
  return numbers.length === 4 && numbers.every(Number.isFinite) ? numbers : null;
}

function overlap(one, other) {
  const [a, b] = [one, other].map(cornersOf);
  const [across, down] = [0, 1].map((at) => Math.max(0, Math.min(a[at + 2], b[at + 2]) - Math.max(a[at], b[at])));
  return (across * down) / (one[2] * one[3] + other[2] * other[3] - across * down);
}

/** The number of the source's box that a row's cell names, by number or by place. */
function numberIn(text, image) {
  if (/^\d+$/.test(text)) return Number(text);
  const corners = placeIn(text) && cornersOf(placeIn(text));
  const isThere = ({ bbox }) => bbox && cornersOf(bbox).every((value, at) => Math.abs(value - corners[at]) <= SLACK_PIXELS);
  return corners ? boxesIn(image.marks).findLast(isThere)?.number : undefined;
}

const isOfBox = (image, number, action) => (row) => row.action === action && numberIn(row.box, image) === number;
const setBox = (image, number, action, cells) => replacing(image, isOfBox(image, number, action), cells && { action, box: `${number}`, ...cells });
const setAddedBox = (image, old, bbox, name) =>
  replacing(image, (row) => old && slotOf(row) === slotOf(old), bbox && { action: "add_box", box: placeText(bbox), value: name.trim() });

/** The image's boxes after the edits. One that was added has its `row`, and one that was removed is still there. */
function boxesOf(image) {
  const own = rowsOf(image);
  const named = (row) => {
    const name = classNamed(row.value, data.boxClasses);
    return { name, category: data.boxClasses.indexOf(name) };
  };
  const edited = boxesIn(image.marks).map((box) => {
    const [removed, relabelled, moved] = ["remove_box", "relabel_box", "move_box"].map((action) => own.find(isOfBox(image, box.number, action)));
    const state = removed ? "removed" : relabelled || moved ? "changed" : box.state;
    return { ...box, ...(relabelled && named(relabelled)), ...(moved && { bbox: placeIn(moved.value), lines: "", dots: "" }), state };
  });
  return [...edited, ...own.filter((row) => row.action === "add_box").map((row) => ({ row, bbox: placeIn(row.box), ...named(row), state: "changed" }))];
}

// Proposals about a box

function answers({ image, proposal }, action) {
  const isItsBox = (row) =>
    proposal.kind === "missing_box" ? placeIn(row.box) && overlap(placeIn(row.box), proposal.bbox) >= SAME_BOX : numberIn(row.box, image) === proposal.number;
  return (row) => row.action === action && (action !== "reject" || row.value === proposal.kind) && isItsBox(row);
}

const acceptanceOf = (pick) => rowsOf(pick.image).find(answers(pick, ACCEPTED_AS[pick.proposal.kind]));
const answerTo = (pick) => (acceptanceOf(pick) ? "accept" : rowsOf(pick.image).some(answers(pick, "reject")) ? "reject" : "");

/** `answer` is "accept", "reject", or "" to take either back. */
function setAnswer(pick, answer, name = pick.proposal.class_name) {
  const { kind, number, bbox } = pick.proposal;
  const box = kind === "missing_box" ? placeText(bbox) : `${number}`;
  const value = kind === "loose_box" ? placeText(bbox) : (name ?? "object").trim();
  const cells = { accept: { action: ACCEPTED_AS[kind], box, value }, reject: { action: "reject", box, value: kind } }[answer];
  return replacing(pick.image, (row) => answers(pick, ACCEPTED_AS[kind])(row) || answers(pick, "reject")(row), cells);
}

const hasImageDecision = (image) => rowsOf(image).some((row) => isFate(row) || row.action === "relabel");
const boxEditsOf = (image) => rowsOf(image).filter((row) => row.action.endsWith("_box"));
const isDecided = (pick) => (pick.proposal ? Boolean(answerTo(pick)) : hasImageDecision(pick.image) || Boolean(pick.isOfBoxes && boxEditsOf(pick.image).length));

// Making and undoing them

/** `makeChanges` is called once the page has seen what other tabs have decided. */
function decide(makeChanges) {
  refresh();
  const changes = makeChanges();
  if (!changes.length) return;
  addStep({ kind: "choice", changes, view: view.id, position });
  redraw();
  const changed = new Set(changes.map(([row]) => row.id));
  const made = changes.filter(([row, how]) => !how && !["keep", "reject"].includes(row.action));
  const heldOut = made.map(([row]) => images.get(row.id)?.split).find((split) => split && split !== data.train);
  const caveat = heldOut ? ` This changes ${heldOut}, so its scores will not compare with others'.` : "";
  if (changed.size > 1 || caveat) say(`Decided on ${counted(changed.size, "image")}.${caveat}`);
}

function undo() {
  refresh();
  const step = lastChoice();
  if (!step) return;
  addStep({ kind: "undo", target: step.key });
  redraw();
  const ids = new Set(step.changes.map(([row]) => row.id));
  const itsView = views.find((each) => each.id === step.view) ?? view;
  const isOfStep = (card) => ids.has(card?.image.id);
  if (!viewer.open || !isOfStep(cards[position])) {
    if (itsView !== view) openView(itsView);
    const index = isOfStep(cards[step.position]) ? step.position : cards.findIndex(isOfStep);
    if (index >= 0) focusCard(index);
  }
  say(`Undid the decision on ${ids.size === 1 ? [...ids][0] : counted(ids.size, "image")}.`);
}
