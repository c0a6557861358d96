// Keeps the decisions in the browser, as a journal that all tabs and all versions of this page add to.
//
// A row is one row of the edits file, and its slot is what it decides, such as one image's label. Each step has a
// storage key of its own and is never rewritten, so no tab can overwrite another's. The steps are:
//   choice    {changes}: what a person decided here
//   undo      {target}: a choice that no longer counts
//   download  {omitted}: the rows at this point were saved as a file, but for those slots
//   file      {stamp, base, changes}: an edits file, by how it differs from the download or file that it came from
//   released  {entries, changes}: what an earlier release's page left in the storage
// A change is [row], [row, "gone"], or [row, "remark"] where only the user's own columns differ.

const data = JSON.parse($("#data").textContent);
const JOURNAL = `trainready-review-2-${data.dataset}`;
const MOST_DOWNLOADS_COMPARED = 40;

const isFate = (row) => row.action === "keep" || row.action === "drop";
const isOfABox = (row) => row.action.endsWith("_box") || row.action === "reject";
const slotOf = (row) =>
  [row.id, isFate(row) ? "fate" : row.action, isOfABox(row) && row.box, ["add_box", "reject"].includes(row.action) && row.value].map((part) => part || "").join("\n");
const bySlot = (rows) => new Map(rows.map((row) => [slotOf(row), row]));
const decidesTheSame = (one, other) => one?.action === other?.action && one?.value === other?.value;
const isSameRow = (one, other) => Object.keys({ ...one, ...other }).every((column) => one[column] === other[column]);

const inFile = bySlot(data.file?.rows ?? []);
const stepsByKey = new Map();
const unsavedKeys = new Set();
let steps = [];
let newestPage = data.made;
/** The rows that stand, by slot. */
let rows = new Map();

const isOutdated = () => newestPage > data.made;

function fromStorage(read) {
  try {
    return read(localStorage);
  } catch {
    return null;
  }
}

function readJournal() {
  const keys = new Set(fromStorage(Object.keys)?.filter((key) => key.startsWith(`${JOURNAL}-`)));
  for (const key of stepsByKey.keys()) if (!keys.has(key) && !unsavedKeys.has(key)) stepsByKey.delete(key);
  for (const key of keys) {
    const step = !stepsByKey.has(key) && fromStorage((storage) => JSON.parse(storage[key]));
    if (step?.kind) stepsByKey.set(key, { ...step, key });
  }
  steps = [...stepsByKey.values()].sort((a, b) => a.time - b.time || (a.key < b.key ? -1 : 1));
  newestPage = Math.max(data.made, Number(fromStorage((storage) => storage[JOURNAL])) || 0);
}

/** `time` orders the journal. `at` says when the choices were made, which for a file is before it is seen. */
function addStep(step) {
  const time = Math.max(Date.now(), (steps.at(-1)?.time ?? 0) + 1);
  const key = `${JOURNAL}-${time}-${Math.random().toString(36).slice(2, 6)}`;
  step = { ...step, time, at: Math.min(step.at ?? time, time) };
  if (!fromStorage((storage) => (storage.setItem(key, JSON.stringify(step)), true))) unsavedKeys.add(key);
  stepsByKey.set(key, { ...step, key });
  steps.push(stepsByKey.get(key));
  rows = replayed(steps);
}

function standing(some) {
  const undone = new Set(some.map((step) => step.target));
  return some.filter((step) => step.changes && !undone.has(step.key));
}

/** In each slot, the newest choice wins. */
function replayed(some) {
  const found = new Map();
  const times = new Map();
  for (const step of standing(some)) {
    step.slots ??= step.changes.map(([row]) => slotOf(row));
    step.changes.forEach(([row, how], at) => {
      const slot = step.slots[at];
      const now = found.get(slot);
      if (how === "remark") {
        if (now) found.set(slot, { ...row, ...decisionIn(now) });
      } else if (step.at >= (times.get(slot) ?? 0)) {
        times.set(slot, step.at);
        if (how === "gone") found.delete(slot);
        else found.set(slot, row);
      }
    });
  }
  return found;
}

const withoutBlanks = (row) => Object.fromEntries(Object.entries(row).filter(([, cell]) => cell));
const decisionIn = ({ id, action, value, box, content_hash }) => withoutBlanks({ id, action, value, box, content_hash });
const gone = ({ id, action, value, box }) => [withoutBlanks({ id, action, value, box }), "gone"];

/** The rows that a download or a file had. */
function contentOf(step) {
  if (!step) return new Map();
  if (step.kind === "download") {
    const content = replayed(steps.slice(0, steps.indexOf(step)));
    step.omitted.forEach((slot) => content.delete(slot));
    return content;
  }
  const content = contentOf(stepsByKey.get(step.base));
  for (const [row, how] of step.changes) how === "gone" ? content.delete(slotOf(row)) : content.set(slotOf(row), row);
  return content;
}

function changesBetween(old, now) {
  const changes = [...old].filter(([slot]) => !now.has(slot)).map(([, row]) => gone(row));
  for (const [slot, row] of now) {
    const was = old.get(slot);
    const isOtherPicture = was?.content_hash && row.content_hash && was.content_hash !== row.content_hash;
    const isRemark = was && decidesTheSame(was, row) && !isOtherPicture;
    if (!was || !isSameRow(was, row)) changes.push(isRemark ? [row, "remark"] : [row]);
  }
  return changes;
}

/** What a file repeats of a download is no news, however old that is. Only what was changed in it since is a choice. */
function takeInFile() {
  const lastFile = steps.findLast((step) => step.kind === "file");
  if (!data.file || (lastFile && (isOutdated() || lastFile.stamp === data.file.stamp))) return;
  const ids = new Set(data.file.rows.map((row) => row.id));
  const downloads = steps.filter((step) => step.kind === "download").slice(-MOST_DOWNLOADS_COMPARED);
  const removals = ({ changes }) => changes.filter(([, how]) => how === "gone").length;
  const [origin] = [lastFile, ...downloads.reverse()]
    .map((step) => ({ step, content: contentOf(step) }))
    .filter(({ step, content }) => step?.saved === data.file.saved || [...content.values()].some((row) => ids.has(row.id)))
    .map(({ step, content }) => ({ step, changes: changesBetween(content, inFile) }))
    .sort((a, b) => a.changes.length - b.changes.length || (b.step === lastFile) - (a.step === lastFile) || removals(a) - removals(b));
  const { stamp, saved } = data.file;
  // The clock that dated the file may be behind this one.
  const at = Math.max(saved, (origin?.step.at ?? 0) + 0.5);
  addStep({ kind: "file", stamp, saved, at, base: origin?.step.key, changes: origin?.changes ?? changesBetween(new Map(), inFile) });
}

/** Release 0.1 kept one decision for each image: "", "keep", "drop" or "relabel:CLASS". Its key is left as it is. */
function takeInReleased() {
  const stored = fromStorage((storage) => [...new Map(JSON.parse(storage[`trainready-review-1-${data.dataset}`]))]) ?? [];
  const known = new Map(steps.flatMap((step) => step.entries ?? []));
  const entries = stored.filter(([id, entry]) => typeof entry?.decision === "string" && known.get(id) !== entry.decision);
  const changes = entries.flatMap(([id, { decision, hash }]) => {
    const [action, ...name] = decision.split(":");
    const old = ["keep", "relabel"].map((each) => rows.get(slotOf({ id, action: each })));
    const row = withoutBlanks({ ...old.find(Boolean), id, action, value: name.join(":").trim(), content_hash: hash });
    const replaced = old.filter((each) => each && !(action === "relabel" && each.action === "keep"));
    return [...replaced.map(gone), ...(action ? [[row]] : [])];
  });
  if (entries.length) addStep({ kind: "released", entries: entries.map(([id, { decision }]) => [id, decision]), changes });
}

function openJournal() {
  readJournal();
  // First, so that an older tab knows that it is out of date before it sees what this page adds.
  // A page that a fast clock has dated must not put all later ones out of date.
  if (!isOutdated()) fromStorage((storage) => storage.setItem(JOURNAL, Math.min(data.made, Date.now())));
  rows = replayed(steps);
  takeInFile();
  takeInReleased();
}

/** Takes in what other tabs have done, and says whether there was anything. */
function rereadJournal() {
  const state = () => [steps.length, steps.at(-1)?.key, newestPage].join();
  const seen = state();
  readJournal();
  if (seen === state()) return false;
  rows = replayed(steps);
  // The storage has been emptied.
  if (!isOutdated() && !steps.some((step) => step.kind === "file")) takeInFile();
  return true;
}

const lastChoice = () => standing(steps).findLast((step) => step.kind === "choice");

function forgetJournal() {
  const keys = [`trainready-review-1-${data.dataset}`, ...stepsByKey.keys()];
  fromStorage((storage) => keys.forEach((key) => storage.removeItem(key)));
  unsavedKeys.clear();
  openJournal();
}
