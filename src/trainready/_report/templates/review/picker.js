// The list from which a class is chosen.

const MOST_CLASSES = 200;
const picker = $("#picker");
const search = $("input", picker);
let picking = null;

/** The classes in `hints` come first, each with its reason. `image` is given where its own label is to change. */
function pickClass(classes, hints, then, image) {
  picking = { classes, hints, then, image, chosen: 0 };
  Object.assign($("img", picker), { hidden: !image?.jpeg, alt: image?.label }, image?.jpeg && { src: sourceOf(image) });
  $(".subject p", picker).replaceChildren(...(image ? ["Labelled ", element("strong", typed(image.label))] : ["The box's class"]));
  search.value = "";
  listClasses();
  picker.showModal();
  search.focus();
}

function listClasses() {
  const { classes, hints, then, image } = picking;
  const wanted = search.value.trim().toLowerCase();
  const rank = (name) => (name.trim().toLowerCase() === wanted ? 0 : name.toLowerCase().startsWith(wanted) ? 1 : 2);
  const known = [...hints.keys()].filter((name) => classes.includes(name));
  const names = [...new Set([...known, ...classes])].filter((name) => name.toLowerCase().includes(wanted));
  const options = names.sort((a, b) => rank(a) - rank(b)).slice(0, MOST_CLASSES).map((name, index) => {
    const hint = element("small", hints.get(name) ?? (name === image?.label && "its label now"));
    return element("li", [typed(name), hint], { id: `class-${index}`, role: "option", onclick: () => (picker.close(), then(name)) });
  });
  $("#classes").replaceChildren(...options);
  const more = names.length - options.length;
  $("#more-classes").textContent = more ? `Type to find the other ${figure(more)}.` : names.length ? "" : "No class has that in its name.";
  highlight(0);
}

function highlight(index) {
  const options = [...$("#classes").children];
  picking.chosen = clamped(index, 0, options.length - 1);
  options.forEach((option, each) => option.setAttribute("aria-selected", each === picking.chosen));
  search.setAttribute("aria-activedescendant", options[picking.chosen]?.id ?? "");
  options[picking.chosen]?.scrollIntoView({ block: "nearest" });
}

const PICKER_KEYS = {
  arrowup: () => highlight(picking.chosen - 1),
  arrowdown: () => highlight(picking.chosen + 1),
  enter: () => $("#classes").children[picking.chosen]?.click(),
};
search.addEventListener("input", listClasses);
$("button", picker).addEventListener("click", () => picker.close());
