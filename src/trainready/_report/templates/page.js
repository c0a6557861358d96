// report.html: its pictures, its next command, and printing.

const frames = [...document.querySelectorAll(".strip button.frame")];
let shown = null;

function pictureOf(frame) {
  const { marks, proposal } = JSON.parse(frame.dataset.marks ?? "{}");
  const boxes = proposal && marks ? withProposal(boxesIn(marks), proposal) : boxesIn(marks);
  const { src, alt } = $("img", frame);
  return { frame, src, alt, marks, boxes, caption: [...frame.nextElementSibling.cloneNode(true).childNodes] };
}

function enlargeFrame(frame) {
  shown = frame;
  const strip = [...frame.closest(".strip").querySelectorAll("button.frame")];
  const areTogether = strip.length <= MOST_SIDE_BY_SIDE && !frame.closest(".large");
  const pictures = (areTogether ? strip : [frame]).map(pictureOf);
  enlarge(pictures, pictures.find((picture) => picture.frame === frame), JSON.parse(frame.dataset.id));
}

const step = (direction) => shown && enlargeFrame(frames.at((frames.indexOf(shown) + direction) % frames.length));

for (const frame of frames) {
  const { marks, boxes } = pictureOf(frame);
  if (marks) drawMarks(frame, marks, boxes, { zooms: true });
  frame.addEventListener("click", () => enlargeFrame(frame));
}
$(".picture button")?.addEventListener("click", () => {
  const { src, alt } = $(".picture img");
  shown = null;
  enlarge([{ src, alt, caption: alt }]);
});
$(".previous", viewer).addEventListener("click", () => step(-1));
$(".next", viewer).addEventListener("click", () => step(1));
viewer.addEventListener("close", () => shown?.focus());
viewer.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  ({ arrowleft: () => step(-1), arrowright: () => step(1), b: toggleBoxes })[event.key.toLowerCase()]?.();
});

// A flag's name needs no quotes, so the list can change inside a command that is already quoted.
const next = $("#next");
next?.addEventListener("change", () => {
  const { before, after, dropped } = JSON.parse(next.dataset.command);
  const ticked = [...next.querySelectorAll("input:checked")].map((input) => input.value);
  $("pre code", next).textContent = `${before}${[...dropped, ...ticked].join(",")}${after}`;
  $(".snippet", next).hidden = false;
});
for (const input of next?.querySelectorAll("input") ?? []) input.disabled = false;

addEventListener("beforeprint", () => {
  const folded = document.querySelectorAll("details[data-print]:not([open])");
  folded.forEach((details) => (details.open = true));
  addEventListener("afterprint", () => folded.forEach((details) => (details.open = false)), { once: true });
});
