// The enlarged view of the current card, in which its boxes can be changed.

const LEAST_DRAG = 6;
/** The image whose boxes are being changed, the chosen box's place among them, and whether a drag redraws that box. */
let editing = { image: null, index: -1, redraws: false };

function shownWith(pick) {
  const set = pick.set.slice(0, data.mostInASet);
  if (set.length <= MOST_SIDE_BY_SIDE) return set;
  const partner = set.find((other) => other.image.split !== pick.image.split) ?? set.find((other) => other !== pick);
  return set.filter((each) => each === pick || each === partner);
}

function enlargeCard() {
  const { pick, image } = cards[position];
  if (editing.image !== image) editing = { image, index: boxesOf(image).findIndex((box) => box.fault), redraws: false };
  const picks = shownWith(pick);
  const pictures = picks.map((each) => {
    const chosen = each === pick && boxesOf(image)[editing.index];
    const isChosen = (box) => Boolean(chosen) && (chosen.row ? box.row === chosen.row : box.number === chosen.number);
    const caption = [
      element("strong", each.proposal ? proposalWords(each) : typed(headingOf(each.image))),
      element("span", separated([each.image.split, ...new Set([...aboutOf(each), each.image.size]), each.image.name])),
      element("code", typed(each.image.id)),
      element("b", decisionOf(each).words, { className: "decided" }),
    ];
    const boxes = boxesFor(each).map((box) => ({ ...box, isSelected: isChosen(box) }));
    return { src: sourceOf(each.image), alt: headingOf(each.image), marks: each.image.marks, boxes, caption };
  });
  const focused = document.activeElement.dataset;
  $("#deciding").replaceChildren(...choiceButtons(pick));
  $("#deciding [data-action=boxes]")?.remove();
  markChoices($("#deciding"), decisionOf(pick).actions);
  listBoxes(image);
  enlarge(pictures, pictures[picks.indexOf(pick)], image.id);
  [...$(".pictures", viewer).children].forEach((made, at) => (made.pick = picks[at]));
  if (!viewer.contains(document.activeElement) && !picker.open) ($(`#deciding [data-action=${focused.action}]`) ?? viewer).focus();
}

function listBoxes(image) {
  viewer.classList.toggle("editable", hasBoxes(image));
  const boxes = boxesOf(image);
  const box = boxes[editing.index];
  const options = boxes.map((each) => {
    const state = each.row ? "added" : ["removed", "changed"].includes(each.state) ? each.state : each.fault;
    return new Option(`${each.row ? "+" : each.number}  \u2068${each.name}\u2069${state ? ` (${state})` : ""}`);
  });
  $("#box-list").replaceChildren(...options);
  $("#box-list").selectedIndex = editing.index;
  $("#box-fault").replaceChildren(...(box?.fault ? ["In ", typed(image.marks.file), `: ${box.fault}.`] : []));
  $("#box-place").value = box?.bbox ? placeText(box.bbox) : "";
  $("#box-remove").textContent = box?.state === "removed" || (box?.state === "changed" && !box.row) ? "Restore" : "Remove";
  $("#box-redraw").setAttribute("aria-pressed", editing.redraws);
  for (const control of $("#box-tools").elements) control.disabled = !box || (box.state === "removed" && control.id !== "box-remove");
  $("#box-class").disabled ||= data.boxClasses.length < 2;
}

function chooseBox(index) {
  Object.assign(editing, { index, redraws: false });
  enlargeCard();
}

/** `makeChanges` takes the image and the chosen box. A box that is added comes last, and stays chosen. */
function changeBox(makeChanges, adds) {
  const { image, index } = editing;
  const box = boxesOf(image)[index];
  decide(() => makeChanges(image, box));
  chooseBox(adds ? boxesOf(image).length - 1 : index);
}

function addBox(bbox) {
  const add = (name) => changeBox((image) => setAddedBox(image, null, bbox, name), true);
  if (data.boxClasses.length > 1) pickClass(data.boxClasses, new Map([[boxesOf(editing.image)[editing.index]?.name, "as the last"]]), add);
  else add(data.boxClasses[0] ?? "object");
}

function moveBox(bbox) {
  const { row } = boxesOf(editing.image)[editing.index];
  changeBox((image, box) => (row ? setAddedBox(image, row, bbox, box.name) : setBox(image, box.number, "move_box", { value: placeText(bbox) })), Boolean(row));
}

function relabelBox(name) {
  const { row, number, bbox } = boxesOf(editing.image)[editing.index];
  const isAsInSource = boxesIn(editing.image.marks).find((box) => box.number === number)?.name === name;
  const cells = !isAsInSource && { value: name.trim() };
  changeBox((image) => (row ? setAddedBox(image, row, bbox, name) : setBox(image, number, "relabel_box", cells)), Boolean(row));
}

/** A box that was changed goes back to the source's first. */
function removeBox() {
  const box = boxesOf(editing.image)[editing.index];
  if (!box) return;
  const restored = (image) => ["remove_box", "relabel_box", "move_box"].flatMap((action) => setBox(image, box.number, action));
  const isEdited = ["removed", "changed"].includes(box.state);
  changeBox((image) => (box.row ? setAddedBox(image, box.row) : isEdited ? restored(image) : setBox(image, box.number, "remove_box", {})));
}

/** The part of a box that lies on the image, or null if that is too little to be one. */
function onImage(bbox) {
  const [left, top, right, bottom] = cornersOf(bbox).map((value, at) => clamped(value, 0, editing.image.marks.size[at % 2]));
  return Math.min(right - left, bottom - top) >= 2 ? [left, top, right - left, bottom - top] : null;
}

/** A click chooses the smallest box under it, and a drag draws one. */
function startDrag(down) {
  const shot = down.target.closest(".current .shot");
  if (!shot || !hasBoxes(editing.image) || !areBoxesShown() || down.button || !down.isPrimary) return;
  down.preventDefault();
  const { left, top, width, height } = shot.getBoundingClientRect();
  const [across, high] = editing.image.marks.size;
  const pointOf = (event) => [((event.clientX - left) * across) / width, ((event.clientY - top) * high) / height].map(Math.round);
  const [x, y] = pointOf(down);
  const boxTo = (event) => onImage([x, y, pointOf(event)[0] - x, pointOf(event)[1] - y]);
  const outline = $(".marks", shot).appendChild(element("div", [], { className: "box proposed", hidden: true }));
  shot.setPointerCapture(down.pointerId);
  shot.onpointermove = (event) => {
    const shares = boxTo(event)?.map((value, at) => `${(100 * value) / [across, high][at % 2]}%`);
    outline.hidden = !shares;
    ["left", "top", "width", "height"].forEach((side, at) => (outline.style[side] = shares?.[at]));
  };
  shot.onpointercancel = enlargeCard;
  shot.onpointerup = (up) => {
    const bbox = Math.hypot(up.clientX - down.clientX, up.clientY - down.clientY) > LEAST_DRAG && boxTo(up);
    const boxes = boxesOf(editing.image);
    const holds = ([x0, y0, x1, y1]) => x0 - 3 <= x && x <= x1 + 3 && y0 - 3 <= y && y <= y1 + 3;
    const [hit] = boxes.filter((box) => box.bbox && holds(cornersOf(box.bbox))).sort((a, b) => a.bbox[2] * a.bbox[3] - b.bbox[2] * b.bbox[3]);
    if (!bbox) chooseBox(boxes.indexOf(hit));
    else if (editing.redraws) moveBox(bbox);
    else (enlargeCard(), addBox(bbox));
  };
}

$(".pictures", viewer).addEventListener("pointerdown", startDrag);
$(".pictures", viewer).addEventListener("click", ({ target }) => {
  const pick = !target.closest(".current") && target.closest(".frame")?.parentElement.pick;
  if (pick) focusCard(cards.findIndex((card) => card.pick === pick));
});
$("#deciding").addEventListener("click", ({ target }) => target.closest("button") && press(target.closest("button")));
$("#box-list").addEventListener("change", ({ target }) => chooseBox(target.selectedIndex));
$("#box-add").addEventListener("click", () => addBox([0.4, 0.4, 0.2, 0.2].map((share, at) => Math.ceil(share * editing.image.marks.size[at % 2]))));
$("#box-class").addEventListener("click", () => pickClass(data.boxClasses, new Map(), relabelBox));
$("#box-remove").addEventListener("click", removeBox);
$("#box-redraw").addEventListener("click", () => ((editing.redraws = !editing.redraws), enlargeCard(), editing.redraws && say("Drag on the picture where the box should be.")));
$("#box-place").addEventListener("change", ({ target }) => {
  const bbox = placeIn(target.value) && onImage(placeIn(target.value));
  if (bbox) moveBox(bbox);
  else (say("Give x, y, width and height in pixels, for a box on the image."), enlargeCard());
});
$(".previous", viewer).addEventListener("click", () => focusCard(position - 1));
$(".next", viewer).addEventListener("click", () => focusCard(position + 1));
viewer.addEventListener("close", () => focusCard(position));
