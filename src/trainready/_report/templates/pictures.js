// Draws a picture with its boxes, and enlarges it.

const MOST_NAMED_ON_A_CARD = 5;
const MOST_SIDE_BY_SIDE = 4;

/** The hues of `overlays.class_colour`. Blues are lighter, so that they show on a dark photo. */
function classColour(number) {
  const hue = 36 + 270 * ((1.25 + number * 0.381966) % 1);
  return `hsl(${hue} 100% ${58 + 24 * Math.max(0, 1 - Math.abs(hue - 250) / 70)}%)`;
}

const boxesIn = (marks) =>
  (marks?.objects ?? []).map(([number, bbox, name, category, fault, lines, dots, isCrowd]) => ({
    ...{ number, bbox, name, category, fault, lines, dots, isCrowd },
    state: fault ? "fault" : "",
  }));

/** The boxes, with the one that a proposal doubts marked and the one that it proposes added. */
function withProposal(boxes, { kind, number, bbox, class_name }) {
  const doubted = boxes.find((box) => box.number === number);
  const name = kind === "wrong_class" ? `${doubted?.name} → ${class_name}?` : `${class_name ?? doubted?.name ?? "object"}?`;
  const others = boxes.filter((box) => box !== doubted || kind !== "wrong_class");
  return [
    ...others.map((box) => (box === doubted ? { ...box, state: "doubted", isTarget: true } : box)),
    { ...(kind === "wrong_class" && doubted), bbox: bbox ?? doubted?.bbox, name, state: "proposed", isTarget: true },
  ];
}

const cornersOf = ([x, y, width, height]) => [Math.min(x, x + width), Math.min(y, y + height), Math.max(x, x + width), Math.max(y, y + height)];

/** `frame` holds the img. A square frame can `zoom` in on the boxes that a proposal is about. */
function drawMarks(frame, marks, boxes, { zooms = false, namesAll = false } = {}) {
  const [width, height] = marks.size;
  const layer = element("div", [], { className: "marks" });
  if (marks.mask) layer.append(element("img", [], { src: `data:image/png;base64,${marks.mask}`, alt: "Its mask" }));
  const lines = shape("svg", { viewBox: `0 0 ${width} ${height}`, preserveAspectRatio: "none", "aria-hidden": true });
  layer.append(lines);
  for (const box of boxes.filter((box) => box.bbox)) {
    const [left, top, right, bottom] = cornersOf(box.bbox).map((value, at) => clamped((100 * value) / marks.size[at % 2], 0, 100));
    const isNamed = namesAll || box.state || boxes.length <= MOST_NAMED_ON_A_CARD;
    const states = [box.state, box.isSelected && "selected", box.isCrowd && "crowd", box.lines && "outlined", left > 70 && "at-right", top < 8 && "at-top"];
    if (box.fault && Math.max(right - left, bottom - top) < 3) states.push("tiny");
    const drawn = element("div", isNamed && element("span", typed(box.name)), { className: ["box", ...states].filter(Boolean).join(" ") });
    drawn.style.cssText = `left: ${left}%; top: ${top}%; width: ${right - left}%; height: ${bottom - top}%; --colour: ${classColour(box.category ?? 0)}`;
    layer.append(drawn);
    for (const kind of ["lines", "dots"].filter((kind) => box[kind] && box.state !== "removed")) {
      lines.append(shape("path", { d: box[kind], class: "halo " + kind }), shape("path", { d: box[kind], class: kind, stroke: classColour(box.category) }));
    }
  }
  const shot = element("div", [$("img", frame), layer], { className: "shot" });
  shot.style.setProperty("--ratio", width / height);
  const targets = boxes.filter((box) => box.bbox && box.isTarget).map((box) => cornersOf(box.bbox));
  if (zooms && targets.length) {
    const [left, top, right, bottom] = [0, 1, 2, 3].map((at) => Math[at < 2 ? "min" : "max"](...targets.map((each) => each[at])));
    const side = clamped(2.2 * Math.max(right - left, bottom - top), Math.min(width, height) / 4, Math.max(width, height));
    const start = (middle, length) => (side > length ? (length - side) / 2 : clamped(middle - side / 2, 0, length - side));
    const [x, y, across] = [-start((left + right) / 2, width), -start((top + bottom) / 2, height), width].map((n) => (100 * n) / side);
    shot.style.cssText += `inset: ${y}% auto auto ${x}%; width: ${across}%`;
  }
  frame.querySelector(".shot")?.remove();
  frame.prepend(shot);
}

// The enlarged view

const viewer = $("#viewer");

function showBoxes(areShown) {
  document.body.classList.toggle("no-boxes", !areShown);
  for (const toggle of document.querySelectorAll(".toggle-boxes")) toggle.setAttribute("aria-pressed", areShown);
}
const areBoxesShown = () => !document.body.classList.contains("no-boxes");
const toggleBoxes = () => showBoxes(!areBoxesShown());

const shellWord = (word) => (/^[\w./-]+$/.test(word) ? word : `'${word.replaceAll("'", `'"'"'`)}'`);

/** Each picture has `src`, `alt` and `caption`, and may have `marks` with `boxes`. `id` is the current one's. */
function enlarge(pictures, current, id) {
  const figures = pictures.map((picture) => {
    const frame = element("div", picture.src && element("img", [], { src: picture.src, alt: picture.alt }), { className: "frame" });
    if (picture.src && picture.marks) drawMarks(frame, picture.marks, picture.boxes, { namesAll: true });
    const made = element("figure", [frame, element("figcaption", picture.caption)]);
    made.classList.toggle("current", picture === current);
    return made;
  });
  $(".pictures", viewer).replaceChildren(...figures);
  $(".pictures", viewer).dataset.count = figures.length;
  $(".toggle-boxes", viewer).hidden = !pictures.some((picture) => picture.marks?.objects?.length || picture.marks?.mask);
  $(".snippet", viewer).hidden = !id;
  if (id) $(".snippet code", viewer).textContent = `${viewer.dataset.show}${id.startsWith("-") ? " --" : ""} ${shellWord(id)}`;
  if (!viewer.open) (viewer.showModal(), viewer.focus());
}

for (const toggle of document.querySelectorAll(".toggle-boxes")) toggle.addEventListener("click", toggleBoxes);
$(".close", viewer).addEventListener("click", () => viewer.close());
