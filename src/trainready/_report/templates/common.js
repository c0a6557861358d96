"use strict";
// What both pages use. Users' text reaches a page only through textContent and attributes, never as markup.

const $ = (selector, within = document) => within.querySelector(selector);
const figure = (count) => count.toLocaleString("en");
const counted = (count, noun, plural = `${noun}s`) => `${figure(count)} ${count === 1 ? noun : plural}`;
const clamped = (value, low, high) => Math.max(low, Math.min(high, value));

function element(tag, content = [], properties = {}) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...[content].flat().filter(Boolean));
  return made;
}

const button = (content, onclick, properties) => element("button", content, { type: "button", onclick, ...properties });

function shape(tag, attributes) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  return made;
}

const RIGHT_TO_LEFT = "\\u0590-\\u08ff\\ufb1d-\\ufdff\\ufe70-\\ufefc\\u{10800}-\\u{10fff}\\u{1e800}-\\u{1efff}";
const RUN = new RegExp(`([${RIGHT_TO_LEFT}](?:[${RIGHT_TO_LEFT} _\\u200c-]*[${RIGHT_TO_LEFT}])?)`, "u");

/** As `names.typed`: its direction can't reorder its neighbours, and spaces that would not show are marked. */
function typed(text) {
  const withRuns = (piece) => (/[A-Za-z]/.test(text) ? piece.split(RUN).map((run, at) => (at % 2 ? element("bdi", run) : run)) : piece);
  const pieces = text.split(/(^\s+|\s+$|\s{2,})/);
  return element("bdi", pieces.flatMap((piece, at) => (at % 2 ? element("span", piece, { className: "space" }) : withRuns(piece))));
}

/** `pieces` are those of `Names.pieces`. */
const prose = (pieces) => pieces.map(([kind, text]) => (kind === "code" ? element("code", typed(text)) : kind === "name" ? typed(text) : text));

async function copy(trigger, code) {
  try {
    await navigator.clipboard.writeText(code.textContent);
    trigger.textContent = "Copied";
  } catch {
    // Plain HTTP and mail viewers have no clipboard, so leave the text selected.
    code.closest("details")?.setAttribute("open", "");
    getSelection().selectAllChildren(code);
    trigger.textContent = "Selected";
  }
  setTimeout(() => (trigger.textContent = "Copy"), 1500);
}

for (const trigger of document.querySelectorAll(".snippet > button")) {
  trigger.hidden = false;
  trigger.addEventListener("click", () => copy(trigger, $("pre code", trigger.parentElement)));
}
