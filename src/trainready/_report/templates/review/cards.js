// The cards of a view, and which of them the keys act on.

let cards = [];
let position = 0;

const sourceOf = (image) => image.jpeg && `data:image/jpeg;base64,${image.jpeg}`;
// Without classes, an image's objects or its caption take its label's place.
const headingOf = (image) => (!data.classes.length && image.marks?.words) || image.label;
const hasBoxes = (image) => Boolean(data.hasBoxes && image.marks && image.jpeg);

/** The boxes as they are now, with a proposal's that has not been accepted. */
function boxesFor(pick) {
  const boxes = boxesOf(pick.image);
  if (!pick.proposal) return boxes;
  const row = acceptanceOf(pick);
  const isIts = (box) => (box.row ? box.row === row : box.number === pick.proposal.number);
  return row ? boxes.map((box) => ({ ...box, isTarget: isIts(box) })) : withProposal(boxes, pick.proposal);
}

// Two thousand pictures take a second to hand to the browser, so each goes when it is about to be seen.
const nearView = new IntersectionObserver(
  (entries) => {
    for (const { target: card } of entries.filter((entry) => entry.isIntersecting)) {
      $("img", card).src = sourceOf(card.image);
      drawPicture(card);
      nearView.unobserve(card);
    }
  },
  { rootMargin: "800px" },
);

function drawPicture(card) {
  if (card.image.marks && $("img[src]", card)) drawMarks($(".frame", card), card.image.marks, boxesFor(card.pick), { zooms: true });
}

function aboutOf({ image, note, set, isOfBoxes }) {
  const sizeTells = !note || set.slice(0, data.mostInASet).some((other) => other.image.size !== image.size);
  const faults = isOfBoxes && image.faults;
  return [data.classes.length && image.marks?.words, !faults && sizeTells && image.size, note, faults].filter(Boolean);
}

const separated = (texts) => texts.filter(Boolean).flatMap((text, at) => [at > 0 && " · ", typed(text)]).filter(Boolean);

function proposalWords({ image, proposal: { kind, number, class_name } }) {
  const name = () => boxesIn(image.marks).find((box) => box.number === number)?.name ?? "box";
  if (kind === "missing_box") return ["Add ", typed(class_name ?? "a box")];
  return kind === "wrong_class" ? [typed(name()), " → ", typed(class_name)] : ["Move ", typed(name())];
}

/** The buttons of a pick, as [action, words]. */
function choicesOf({ image, proposal }) {
  const own = proposal ? [["accept", "Accept"], ["reject", "Reject"]] : [["keep", "Keep"], ["drop", "Drop"]];
  const relabels = proposal ? proposal.kind !== "loose_box" && data.boxClasses.length > 1 : data.classes.length;
  return [...own, relabels && ["relabel", proposal ? "Class" : "Relabel"], !proposal && hasBoxes(image) && ["boxes", "Boxes"]].filter(Boolean);
}

function choiceButtons(pick, properties) {
  const make = (action, words, className = "") => {
    const made = element("button", words, { type: "button", className, ...properties });
    made.dataset.action = action;
    return made;
  };
  const suggestion = pick.suggestion !== null && make("accept", ["→ ", typed(pick.suggestion)], "suggestion");
  return [suggestion, element("div", choicesOf(pick).map(([action, words]) => make(action, words)), { className: "choices" })].filter(Boolean);
}

function makeCard(pick) {
  const { image } = pick;
  const picture = image.jpeg && element("img", [], { alt: headingOf(image), decoding: "async" });
  const heading = element("strong", pick.proposal ? proposalWords(pick) : typed(headingOf(image)));
  const card = element(
    "article",
    [
      element("div", [picture, element("span", [], { className: "decision" })], { className: "frame" }),
      element("p", [heading, element("span", typed(image.split), { className: image.split === data.train ? "" : "held-out" })], { className: "label" }),
      element("p", separated(aboutOf(pick)), { className: "about" }),
      element("p", typed(image.id), { className: "id", title: [image.id, image.name].filter(Boolean).join("\n") }),
      ...choiceButtons(pick, { tabIndex: -1 }),
    ],
    { tabIndex: -1, pick, image },
  );
  if (picture) nearView.observe(card);
  drawDecision(card);
  return card;
}

/** What has been decided of a pick: the actions that are on, and the words for them. */
function decisionOf(pick) {
  const { image } = pick;
  if (pick.proposal) {
    const [answer, row] = [answerTo(pick), acceptanceOf(pick)];
    const other = row && row.action !== "move_box" && row.value !== (pick.proposal.class_name ?? "object").trim();
    return { actions: [answer], words: [{ accept: "Accepted", reject: "Rejected" }[answer], other && " as ", other && typed(row.value)] };
  }
  const [fate, label, edits] = [fateOf(image), newLabelOf(image), boxEditsOf(image).length];
  // The last conversion knew only the edits file, so it says nothing of an image that was decided since.
  const isAsConverted = !rowsOf(image).some(isPending) && inFile.get(slotOf({ id: image.id, action: "keep" }))?.action === fate;
  const parts = [
    image.isLeftOut && isAsConverted && fate !== "drop" && ["Not in the copy"],
    fate && [{ keep: "Keep", drop: "Drop" }[fate]],
    label !== undefined && ["→ ", typed(label)],
    edits && [counted(edits, "box edit")],
  ].filter(Boolean);
  return { actions: [fate, label !== undefined && "relabel", edits && "boxes"], words: parts.flatMap((part, at) => [at > 0 && " ", ...part]) };
}

function markChoices(within, actions) {
  for (const choice of within.querySelectorAll(".choices button")) choice.setAttribute("aria-pressed", actions.includes(choice.dataset.action));
}

function drawDecision(card) {
  const state = JSON.stringify(rowsOf(card.image));
  if (state === card.state) return;
  card.state = state;
  const { actions, words } = decisionOf(card.pick);
  card.className = ["card", ...actions].filter(Boolean).join(" ");
  $(".decision", card).replaceChildren(...words.filter(Boolean));
  const said = [$(".label strong", card).textContent, card.image.split, card.pick.note, $(".decision", card).textContent || "undecided"];
  card.setAttribute("aria-label", said.filter(Boolean).join(", "));
  markChoices(card, actions);
  drawPicture(card);
}

function showSets(sets) {
  nearView.disconnect();
  const groups = sets.map((picks) => {
    const more = picks.length - data.mostInASet;
    const rest = more > 0 && element("p", `${figure(more)} more have no picture here. The buttons above decide on them too.`, { className: "rest" });
    return element("div", [choicesForSet(picks), ...picks.slice(0, data.mostInASet).map(makeCard), rest], { className: "set" });
  });
  $("#sets").className = sets.some((set) => set.length > 1) ? "copies" : data.isAnnotated ? "annotated" : "";
  $("#sets").replaceChildren(...groups);
  cards = [...$("#sets").querySelectorAll(".card")];
  position = Math.max(0, cards.findIndex((card) => !isDecided(card.pick)));
  if (cards.length) cards[position].tabIndex = 0;
}

// Moving about

const coveredHeight = () => $(".bar").offsetHeight + $(".pinned").offsetHeight;

function focusCard(index, scrolls = true) {
  if (!cards.length) return;
  cards[position].tabIndex = -1;
  position = clamped(index, 0, cards.length - 1);
  cards[position].tabIndex = 0;
  cards[position].style.scrollMarginTop = `${$(".pinned").offsetHeight}px`;
  if (scrolls) cards[position].scrollIntoView({ block: "nearest" });
  if (viewer.open) enlargeCard();
  else cards[position].focus({ preventScroll: true });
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

/** Whether most of its picture can be seen. */
function isOnScreen(card) {
  const { top, bottom } = $(".frame", card).getBoundingClientRect();
  const middle = (top + bottom) / 2;
  return middle > coveredHeight() && middle < innerHeight;
}

/** Whether a key may act on the current card. If that is out of sight, one in sight becomes current instead. */
function isCurrentInSight() {
  if (viewer.open || isOnScreen(cards[position])) return true;
  const index = cards.findIndex(isOnScreen);
  focusCard(index < 0 ? position : index);
  say("Nothing was decided, as the chosen image was out of sight. The keys now act on the outlined one.");
  return false;
}

// Deciding on the current card

function decideCard(makeChanges, advances) {
  const { pick } = cards[position];
  decide(() => makeChanges(pick));
  focusCard(position + advances, advances);
}

function relabel(advances) {
  const { image, proposal, suggestion, set } = cards[position].pick;
  if (proposal) {
    const hints = new Map([[proposal.class_name, "proposed"]]);
    return pickClass(data.boxClasses, hints, (name) => decideCard((pick) => setAnswer(pick, "accept", name), advances));
  }
  const hints = new Map([[suggestion, "suggested"]]);
  for (const { label } of set.map((pick) => pick.image)) if (label !== image.label && !hints.has(label)) hints.set(label, "its copy's label");
  pickClass(data.classes, hints, (name) => decideCard(() => setLabel(image, name), advances), image);
}

/** Does what a button or a key says, if the current card has that choice. */
function act(action, advances) {
  const { proposal, suggestion, image } = cards[position].pick;
  if (action === "clear") return decideCard((pick) => (proposal ? setAnswer(pick, "") : clearImage(image)), false);
  if (!proposal && suggestion !== null && action === "accept") return decideCard(() => setLabel(image, suggestion), advances);
  if (!proposal && suggestion !== null && action === "reject") return decideCard(() => setLabel(image, image.label), advances);
  if (!choicesOf(cards[position].pick).some(([each]) => each === action)) {
    return say(proposal ? "Accept this proposal with A, or reject it with X." : action === "relabel" ? "The images have no classes." : "Nothing is proposed for this image.");
  }
  if (action === "relabel") return relabel(advances);
  if (action === "boxes") return showBoxes(true), enlargeCard();
  decideCard((pick) => (proposal ? setAnswer(pick, action) : setFate(image, action)), advances);
}

/** A second press of a button takes its decision back. */
function press(choice) {
  const { action } = choice.dataset;
  if (choice.getAttribute("aria-pressed") !== "true" || action === "boxes") return act(action, false);
  decideCard((pick) => (pick.proposal ? setAnswer(pick, "") : action === "relabel" ? clearLabel(pick.image) : setFate(pick.image)), false);
}

$("#sets").addEventListener("click", ({ target }) => {
  const card = target.closest(".card");
  if (!card || target.closest(".id")) return;
  focusCard(cards.indexOf(card), false);
  if (target.closest(".frame")) enlargeCard();
  else if (target.closest("button")) press(target.closest("button"));
});
