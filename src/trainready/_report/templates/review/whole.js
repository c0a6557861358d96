// Choices for a whole finding, or a whole group. Each names how many it decides on, and overrules no decision that was made.

const OF_COPIES = ["exact_duplicate", "near_duplicate", "likely_copy"];

const inTrain = (pick) => pick.image.split === data.train;
const isStaying = (pick) => fateOf(pick.image) !== "drop";
const undecidedIn = (sets) => [...new Map(sets.flat().filter((pick) => !isDecided(pick)).map((pick) => [pick.proposal ?? pick.image, pick])).values()];

/** Which of them is right is not for the order of the files to say. */
function teachDifferently(picks) {
  const lessons = picks.map(({ image }) => JSON.stringify([newLabelOf(image) ?? image.label, image.marks?.words]));
  return new Set(lessons).size > 1;
}
const copiesInTrain = (set) => set.filter((pick) => inTrain(pick) && isStaying(pick));

function extraCopies(sets) {
  const extra = new Map();
  for (const set of sets.filter((set) => !teachDifferently(copiesInTrain(set)))) {
    const copies = copiesInTrain(set).filter((pick) => !extra.has(pick.image));
    const kept = copies.find(isDecided) ?? copies.find((pick) => !pick.image.isLeftOut) ?? copies[0];
    for (const pick of copies) if (pick !== kept && !isDecided(pick)) extra.set(pick.image, pick);
  }
  return [...extra.values()];
}

/** Each is its words for a count, the picks that it decides on, and the changes for one of them. */
function wholeChoices({ id, sets }) {
  const open = () => undecidedIn(sets);
  const drop = (pick) => setFate(pick.image, "drop");
  if (sets[0][0].proposal) {
    return ["Accept", "Reject"].map((word) => [(count) => `${word} all ${count}`, open, (pick) => setAnswer(pick, word.toLowerCase())]);
  }
  const choices = [];
  if (sets.flat().some((pick) => pick.suggestion !== null)) {
    const suggested = () => open().filter((pick) => pick.suggestion !== null);
    choices.push([(count) => `Accept the suggestions (${count})`, suggested, (pick) => setLabel(pick.image, pick.suggestion)]);
  }
  if (id.endsWith("leak")) {
    const leaking = () => undecidedIn(sets.filter((set) => !set.filter(isStaying).every(inTrain))).filter(inTrain);
    choices.push([(count) => `Drop ${id === "group_leak" ? "those" : "the copies"} in ${data.train} (${count})`, leaking, drop]);
  } else if (OF_COPIES.includes(id)) {
    choices.push([(count) => `Leave one of each in ${data.train} (drops ${count})`, () => extraCopies(sets), drop]);
  }
  return [...choices, [(count) => `Keep all ${count}`, open, (pick) => setFate(pick.image, "keep")], [(count) => `Drop all ${count}`, open, drop]];
}

function buttonsFor(sets, properties) {
  return wholeChoices({ id: view.id, sets }).map(([words, picks, change]) =>
    button([], () => (decide(() => picks().flatMap(change)), focusCard(position, false)), { words, picks, className: "whole", ...properties }),
  );
}

/** The same choices for one group. A pair needs none. */
function choicesForSet(set) {
  if (!view.size || set.length < 3) return null;
  const title = element("span", `This group of ${figure(set.length)}:`, { className: "soft" });
  return element("div", [title, ...buttonsFor([set], { tabIndex: -1 })], { className: "for-set" });
}

/** The first choice for the current card's group, where that is particular to the finding. */
function decideGroup() {
  const choices = wholeChoices({ id: view.id, sets: [cards[position].pick.set] });
  if (choices.length < 3 || cards[position].pick.set.length < 2) return say("There is no choice for this group as a whole.");
  const [[, picks, change]] = choices;
  decide(() => picks().flatMap(change));
  focusCard(cards.findLastIndex((card) => card.pick.set === cards[position].pick.set) + 1);
}

function showWholeChoices() {
  $("#whole").replaceChildren($("#undecided"), ...(view.size ? buttonsFor(view.sets) : []));
  $("#whole").hidden = !view.size;
}

function drawWholeChoices() {
  const sets = view.size ? view.sets : [];
  $("#undecided").textContent = undecidedIn(sets).length ? "For the undecided:" : "All are decided.";
  for (const choice of document.querySelectorAll("button.whole")) {
    const count = choice.picks().length;
    const textContent = choice.words(figure(count));
    if (choice.textContent !== textContent) Object.assign(choice, { textContent, disabled: !count });
  }
  const differing = OF_COPIES.includes(view.id) ? sets.filter((set) => teachDifferently(copiesInTrain(set))).length : 0;
  notice("#differing", differing && `In ${counted(differing, "set")} the copies differ in their labels or annotations. “Leave one of each” leaves those to you.`);
}
