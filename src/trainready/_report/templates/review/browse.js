// Looking through the dataset itself: by class, and on the picture map.

const MOST_BROWSED = 600;
const NEAR_A_POINT = 24;
const MOST_MAP_NAMES = 14;

const pictured = [...images.values()].filter((image) => image.jpeg);

function asSets(some, noteOf = () => "") {
  return some.map((image) => {
    const set = [];
    set.push({ image, set, note: noteOf(image), suggestion: null, isOfBoxes: true });
    return set;
  });
}

// By class

/** Each is a name, which images have it, and how many the dataset has of it. */
const browsable = [
  ...data.classes.map((name, at) => [name, (image) => image.label === name, counted(data.classSizes[at], "image")]),
  ...data.boxClasses.map((name, at) => [name, (image) => image.marks?.objects?.some((box) => box[3] === at), counted(data.boxClassSizes[at], "box", "boxes")]),
  ["All images", () => true, counted(data.imageCount, "image")],
];

function showClass() {
  const [, has, size] = browsable[$("#class").selectedIndex];
  const found = pictured.filter((image) => has(image) && ["", image.split].includes($("#split").value)).slice(0, MOST_BROWSED);
  $("#browsing p").textContent = `${counted(found.length, "image")} shown. The source has ${size}.`;
  showSets((browseView.sets = asSets(found)));
}

const browseView = {
  id: "classes",
  title: "Browse a class",
  message: [["text", "Flagged or not. Of a large class, the page holds a sample from across the source, and its flagged images."]],
  panel: "#browsing",
  sets: [],
  open: showClass,
};
// An option shows plain text only, in which these marks keep a name's direction and spaces.
const optionOf = (name, value = name) => new Option(`\u2068${name.replace(/^ +| +$| {2,}/g, (spaces) => "␣".repeat(spaces.length))}\u2069`, value);
$("#class").append(...browsable.map(([name]) => optionOf(name)));
$("#split").append(...[...new Set(pictured.map((image) => image.split))].map((split) => optionOf(split)));
$("#browsing").addEventListener("change", showClass);

// The picture map

const mapped = pictured.filter((image) => image.place);
let cursor = null;

function mapGroup(image) {
  if ($("#colour").value === "split") return image.split;
  const names = boxesIn(image.marks).map((box) => box.name);
  const count = (name) => names.filter((each) => each === name).length;
  return data.classes.length ? image.label : ([...new Set(names)].sort((a, b) => count(b) - count(a))[0] ?? image.label);
}

function listMapGroups() {
  const names = [...new Set(mapped.map(mapGroup))].sort(new Intl.Collator("en", { numeric: true }).compare);
  $("#only").replaceChildren(new Option("All", ""), ...names.map((name) => optionOf(name)));
}

const at = ([x, y]) => `left: ${100 * x}%; top: ${100 * y}%;`;

/** One picture for each cell of a grid: the one nearest to its middle. */
function mapPictures(shown) {
  const { width, height } = $("#plane").getBoundingClientRect();
  const cells = [width, height].map((length) => Math.floor(length / 46));
  const best = new Map();
  for (const image of shown) {
    const exact = image.place.map((share, axis) => share * cells[axis]);
    const [cell, gap] = [exact.map(Math.round), Math.hypot(...exact.map((value) => value - Math.round(value)))];
    if (!(best.get(`${cell}`)?.gap < gap)) best.set(`${cell}`, { image, gap, place: cell.map((value, axis) => value / cells[axis]) });
  }
  return [...best.values()];
}

/** The largest groups are named where they are densest, as far as there is room. */
function mapNames(groups) {
  const { width, height } = $("#plane").getBoundingClientRect();
  const named = [];
  for (const [name, members] of [...groups].sort((a, b) => b[1].length - a[1].length)) {
    const [x, y] = [0, 1].map((axis) => members.map((image) => image.place[axis]).sort((a, b) => a - b)[members.length >> 1]);
    const { place } = nearest([x, y], members)[0];
    const isFree = named.every(([, other]) => Math.abs(other[0] - place[0]) * width > 130 || Math.abs(other[1] - place[1]) * height > 26);
    if (isFree) named.push([name, place]);
  }
  return named;
}

function drawMap() {
  const groups = new Map([...$("#only").options].slice(1).map((option) => [option.value, []]));
  const numbers = new Map([...groups.keys()].map((name, number) => [name, number]));
  const colourOf = (name) => `--colour: ${classColour(numbers.get(name))};`;
  const mark = (tag, className, place, name, content, properties) => {
    const made = element(tag, content, { className, ...properties });
    made.style.cssText = (place ? at(place) : "") + colourOf(name);
    return made;
  };
  const isShown = (image) => ["", mapGroup(image)].includes($("#only").value);
  const shown = mapped.filter(isShown);
  for (const image of shown) groups.get(mapGroup(image)).push(image);
  const present = new Map([...groups].filter(([, members]) => members.length));
  const dots = [...mapped.filter((image) => !isShown(image)), ...shown].map((image) =>
    mark("i", isShown(image) ? (image.isStray ? "stray" : "") : "faint", image.place, mapGroup(image), [], { title: `${headingOf(image)} · ${image.split}` }),
  );
  const pictures = $("#pictured").checked ? mapPictures(shown) : [];
  $("#plane").className = pictures.length ? "pictured" : "";
  const hasLegend = present.size <= MOST_MAP_NAMES;
  $("#plane").replaceChildren(
    ...dots,
    ...pictures.map(({ image, place }) => mark("img", "", place, mapGroup(image), [], { src: sourceOf(image), alt: headingOf(image), title: headingOf(image) })),
    ...(hasLegend || pictures.length ? [] : mapNames(present)).map(([name, place]) => mark("span", "", place, name, typed(name))),
    element("b", [], { id: "cursor", hidden: true }),
  );
  $("#legend").replaceChildren(...(hasLegend ? [...present.keys()] : []).map((name) => mark("li", "", null, name, typed(name))));
  showNear(cursor);
}

const nearest = ([x, y], among) => among.map((image) => [Math.hypot(image.place[0] - x, image.place[1] - y), image]).sort((a, b) => a[0] - b[0]).map(([, image]) => image);

/** The cards under the map: the images near a point, or else the strays. */
function showNear(point) {
  cursor = point?.map((share) => clamped(share, 0, 1));
  const shown = mapped.filter((image) => ["", mapGroup(image)].includes($("#only").value));
  const found = cursor ? nearest(cursor, shown).slice(0, NEAR_A_POINT) : shown.filter((image) => image.isStray).slice(0, MOST_BROWSED);
  Object.assign($("#cursor"), { hidden: !cursor }).style.cssText = cursor ? at(cursor) : "";
  $("#near").textContent = cursor ? `The ${counted(found.length, "image")} nearest to the mark.` : `${counted(found.length, "stray")}. Choose a point on the map for the images there.`;
  showSets((mapView.sets = asSets(found, (image) => (image.isStray ? "among other classes" : ""))));
}

const mapView = {
  id: "map",
  title: "Picture map",
  message: [["text", `${counted(mapped.length, "image")}, placed so that those that look alike to the encoder lie close. Distances between clusters mean little. A ring marks a stray: its ten nearest images are all of other classes.`]],
  panel: "#mapping",
  sets: [],
  open: () => (listMapGroups(), drawMap()),
};
$("#mapping").addEventListener("change", ({ target }) => (target.id === "colour" && listMapGroups(), target.id === "only" && (cursor = null), drawMap()));
$("#plane").addEventListener("click", (event) => {
  const { left, top, width, height } = $("#plane").getBoundingClientRect();
  showNear([(event.clientX - left) / width, (event.clientY - top) / height]);
});
$("#plane").addEventListener("keydown", (event) => {
  const move = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] }[event.key];
  if (!move) return;
  event.preventDefault();
  event.stopPropagation();
  showNear(move.map((direction, axis) => (cursor?.[axis] ?? 0.5) + 0.04 * direction));
});
