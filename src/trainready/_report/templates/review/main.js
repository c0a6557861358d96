// The page's views, its counts and notices, and its keys.

const OF_BOXES = ["bad_box", "broken_annotation", "unannotated", "boxes_off_objects", "box_classes_differ"];
const titleOf = (id) => id.replaceAll("_", " ").replace(/\b(cmyk|exif|gps)\b|^./g, (start) => start.toUpperCase());
// The images that stand beside a flagged one are not counted, though a decision on one of them settles it.
const countFlagged = (sets) => new Set(sets.flat().filter((pick) => pick.isFlagged).map((pick) => pick.proposal ?? pick.image)).size;

for (const finding of data.findings) {
  finding.title = titleOf(finding.id);
  finding.sets = finding.sets.map((picks) => {
    const set = [];
    for (const [row, note, suggestion, isFlagged, proposal] of picks) {
      set.push({ image: data.images[row], set, note, suggestion, isFlagged, proposal, isOfBoxes: OF_BOXES.includes(finding.id) });
    }
    return set;
  });
  finding.size = countFlagged(finding.sets);
}
const views = [...data.findings, pictured.length && browseView, mapped.length && mapView, rowsView].filter(Boolean);
let view = null;
let silence;

for (const each of views) {
  const className = each.severity ? (each.state ? "absent" : each.severity) : "tool";
  each.link = element("a", [element("span", each.title), element("small")], { href: `#${each.id}`, className });
  each.link.addEventListener("click", (event) => (event.preventDefault(), openView(each), focusCard(position, position > 0)));
  $("#findings").children[each.severity ? 0 : 1].append(each.link);
}

function say(text) {
  // A modal dialog covers all that is outside it.
  (viewer.open ? viewer : document.body).append($("#said"));
  $("#said").textContent = text;
  clearTimeout(silence);
  silence = setTimeout(() => ($("#said").textContent = ""), 5000);
}

function notice(selector, text) {
  Object.assign($(selector), { textContent: text || "", hidden: !text });
}

function openView(chosen) {
  viewer.close();
  view?.link.removeAttribute("aria-current");
  view = chosen;
  view.link.setAttribute("aria-current", "true");
  history.replaceState(null, "", view.link.hash);
  $("#title").textContent = view.title;
  Object.assign($("#severity"), { textContent: view.severity === "info" ? "note" : (view.severity ?? ""), className: `chip ${view.severity}` });
  const state = view.state === "resolved" ? "resolved in the copy" : (view.state ?? "");
  Object.assign($("#state"), { textContent: state, className: `chip ${view.state === "resolved" ? "pass" : "absent"}` });
  for (const part of ["message", "remainder", "remedy"]) $(`#${part}`).replaceChildren(...prose(view[part] ?? []));
  for (const panel of document.querySelectorAll(".panel")) panel.hidden = !panel.matches(view.panel ?? "none");
  notice("#left-out", view.leftOut && `The page leaves out ${figure(view.leftOut)} more of these, and no choice here touches them.`);
  if (view.open) view.open();
  else showSets(view.sets);
  // Boxes hide the likeness of copies.
  showBoxes(!view.sets.some((set) => set.length > 1));
  $("main .toggle-boxes").hidden = !data.isAnnotated || view === rowsView;
  showWholeChoices();
  redraw();
  view.link.scrollIntoView({ block: "nearest", inline: "center" });
  scrollTo(0, 0);
}

function drawCounts() {
  const settledIn = (sets) => sets.filter((set) => set.some(isDecided));
  for (const finding of data.findings.filter((finding) => finding.size)) {
    const done = countFlagged(settledIn(finding.sets));
    $("small", finding.link).textContent = `${figure(done)} / ${figure(finding.size)}`;
    finding.link.style.setProperty("--done", `${(100 * done) / finding.size}%`);
  }
  const all = data.findings.flatMap((finding) => finding.sets);
  const [settled, total] = [settledIn(all), all].map(countFlagged);
  const pending = countPending();
  $("small", rowsView.link).textContent = figure(rows.size);
  $("#progress").textContent = `${figure(settled)} of ${figure(total)} decided${pending ? `, ${counted(pending, "change")} not in the edits file yet` : ""}`;
  $("#undo").disabled = !lastChoice();
}

function redraw() {
  indexRows();
  cards.forEach(drawDecision);
  view.redraw?.();
  drawWholeChoices();
  drawCounts();
  if (viewer.open) enlargeCard();
  const misfits = [...rows.values()].filter((row) => !fits(row)).length;
  notice("#misfits", misfits && `Not shown: ${counted(misfits, "edit")} made for another picture than the one now at that id. A new decision replaces such an edit.`);
  $("#outdated").hidden = !isOutdated();
  $("#unsaved").hidden = !unsavedKeys.size && fromStorage(Object.keys) !== null;
}

const refresh = () => rereadJournal() && redraw();

// Keys

const turn = (direction) => (openView(views.at((views.indexOf(view) + direction) % views.length)), focusCard(position, position > 0));
const onCard = (action) => () => isCurrentInSight() && act(action, true);

const PAGE_KEYS = { u: undo, s: download, n: () => turn(1), p: () => turn(-1), b: toggleBoxes };
const CARD_KEYS = {
  k: onCard("keep"),
  d: onCard("drop"),
  r: onCard("relabel"),
  a: onCard("accept"),
  x: onCard("reject"),
  c: onCard("clear"),
  g: () => isCurrentInSight() && decideGroup(),
  arrowleft: () => focusCard(position - 1),
  arrowright: () => focusCard(position + 1),
  arrowup: () => focusRow(-1),
  arrowdown: () => focusRow(1),
  home: () => focusCard(0),
  end: () => focusCard(cards.length - 1),
};

function actionFor(event) {
  const key = event.key.toLowerCase();
  if (picker.open) return event.target === search && !event.isComposing && PICKER_KEYS[key];
  if (event.target.matches("input[type=text]")) return null;
  if (event.ctrlKey || event.metaKey || event.altKey) return key === "z" && !event.shiftKey && undo;
  if (["delete", "backspace"].includes(key)) return viewer.open && areBoxesShown() && removeBox;
  if (event.target.matches("select")) return null;
  if (key === " " && event.target === viewer) return () => viewer.close();
  if (key === " " || key === "enter") return event.target.matches(".card") && (() => isCurrentInSight() && enlargeCard());
  return PAGE_KEYS[key] ?? (cards.length && CARD_KEYS[key]);
}

addEventListener("keydown", (event) => {
  const action = actionFor(event);
  if (!action) return;
  event.preventDefault();
  action();
});
$("#undo").addEventListener("click", undo);
$("#download").addEventListener("click", download);
$("#outdated button").addEventListener("click", () => location.reload());
$("#then .close").addEventListener("click", () => ($("#then").hidden = true));
addEventListener("storage", refresh);
addEventListener("beforeunload", (event) => unsavedKeys.has(lastChoice()?.key) && steps.at(-1).kind !== "download" && event.preventDefault());

function openFromAddress() {
  openView(views.find((each) => `#${each.id}` === location.hash) ?? views.find((each) => !each.state && each.severity) ?? views[0]);
  focusCard(position, position > 0);
}

openJournal();
indexRows();
openFromAddress();
addEventListener("hashchange", openFromAddress);
