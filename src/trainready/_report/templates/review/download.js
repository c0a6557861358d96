// The edits file that the page gives, and the list of its rows.

const MOST_LISTED = 500;

/** Such a row would stop the conversion. It stays in the journal, in case its picture comes back. */
const isLapsed = (row) => !fits(row) && isPending(row) && !isOutdated();

function rowsToDownload() {
  const byName = new Intl.Collator("en", { numeric: true }).compare;
  const places = new Map([...inFile.keys()].map((slot, at) => [slot, at]));
  const placeOf = (slot) => places.get(slot) ?? places.size;
  // The file's rows keep their order, so that version control shows only what is new.
  return [...rows].filter(([, row]) => !isLapsed(row)).sort(([a], [b]) => placeOf(a) - placeOf(b) || byName(a, b)).map(([, row]) => row);
}

function countPending() {
  const fresh = [...rows.values()].filter((row) => isPending(row) && !isLapsed(row));
  return fresh.length + [...inFile.keys()].filter((slot) => !rows.has(slot)).length;
}

function csvCell(text = "") {
  // As in `tables.inert_text`: the apostrophe keeps a spreadsheet from running a name, and the reader takes it off.
  const inert = /^'*[\s=+\-@\uff1d\uff0b\uff0d\uff20]/.test(text) ? `'${text}` : text;
  return /[",;\s]/.test(inert) ? `"${inert.replaceAll('"', '""')}"` : inert;
}

function download() {
  refresh();
  const chosen = rowsToDownload();
  const columns = [...new Set([...data.columns, ...chosen.flatMap(Object.keys)])];
  const text = [columns, ...chosen.map((row) => columns.map((name) => row[name]))].map((cells) => `${cells.map((cell) => csvCell(cell))}\n`).join("");
  // Without the byte order mark, Excel reads what is not ASCII in the local code page.
  const file = new Blob([/[^\0-\x7f]/.test(text) ? "\ufeff" : "", text], { type: "text/csv" });
  element("a", [], { href: URL.createObjectURL(file), download: "edits.csv" }).click();
  if (steps.at(-1)?.kind !== "download") addStep({ kind: "download", omitted: [...rows.values()].filter(isLapsed).map(slotOf) });
  $("#then").hidden = false;
  say(`Downloaded ${counted(chosen.length, "edit")}.`);
}

function listRows() {
  const all = [...rows.values()].sort((a, b) => isPending(b) - isPending(a));
  const line = (row) => {
    const state = isLapsed(row) ? "For another picture" : isPending(row) ? "Not in the edits file" : "In the edits file";
    const clear = button("Clear", () => (decide(() => [gone(row)]), $("#rows").focus()), { ariaLabel: `Clear ${row.action} ${row.id}` });
    const words = [row.action, row.box && ` ${row.box}`, row.value && " → ", row.value && typed(row.value)];
    return element("tr", [typed(row.id), words, state, clear].map((cell) => element("td", cell)));
  };
  $("#rows tbody").replaceChildren(...all.slice(0, MOST_LISTED).map(line));
  $("#rows p").textContent = all.length > MOST_LISTED ? `The first ${MOST_LISTED} of ${figure(all.length)}.` : all.length ? "" : "There are none yet.";
  $("#forget").disabled = countPending() > 0 || all.some(isLapsed) || isOutdated();
}

const rowsView = {
  id: "decisions",
  title: "All decisions",
  message: [["text", "Every row of the file that you download, also those for images that this page does not show."]],
  panel: "#rows",
  sets: [],
  redraw: listRows,
};
$("#forget").addEventListener("click", () => (forgetJournal(), redraw(), say("This browser now holds only what the edits file does.")));
