"use strict";

const AT_ONCE = 20;
const WIDEST = 9;
const documents = JSON.parse(document.getElementById("data").textContent);
const [filters, list, count, pages, previous, next] = [
  "filters", "documents", "count", "pages", "previous", "next",
].map((id) => document.getElementById(id));
let first = 0;
let redraws = [];

// Children that are strings become text nodes, so a user's text is never read as markup.
function make(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children.filter(Boolean));
  return element;
}

const shape = (tag) => document.createElementNS("http://www.w3.org/2000/svg", tag);

function wordsView(className, pieces, linked) {
  const words = pieces.map((piece, at) => (linked.includes(at) ? make("span", "word", piece) : piece));
  const view = make("p", className, ...words);
  view.dir = "auto";
  return { view, words };
}

function labelView(entry, predicted) {
  const colour = predicted ? "colour-0" : "colour-1";
  const score = entry.score === null ? "not shortlisted" : `score ${entry.score.toFixed(2)}`;
  const heading = make(
    "p", `heading ${colour}`, predicted ? "" : "not ", make("bdi", "chip", entry.label),
    make("span", "quiet", ` ${score} · links sum to ${entry.magnitude.toFixed(2)}`),
  );
  const linked = entry.links.map((link) => link[1]);
  return { entry, colour, heading, ...wordsView(`wording ${colour}`, entry.pieces, linked) };
}

// The predicted label stands above the text and its rival below. Either may be missing.
function choiceView(one, choice) {
  const [above, below] = [choice.label, choice.versus].map((label, place) => {
    const entry = one.labels.find((own) => own.label === label);
    return entry && labelView(entry, place === 0);
  });
  const sides = [above, below].filter(Boolean);
  const all = sides.flatMap((side) => side.entry.links);
  const text = wordsView("text", one.pieces, all.map((link) => link[0]));
  const strongest = Math.max(...all.map((link) => link[2]));
  const drawing = shape("svg");
  const verdict = choice.verdict && make("p", `verdict${choice.reproduced ? "" : " unreproduced"}`, choice.verdict);
  const view = make(
    "section", "choice", drawing, above?.heading, above?.view, text.view, below?.view, below?.heading, verdict,
  );
  drawing.setAttribute("aria-hidden", "true");

  const links = sides.flatMap((side) => side.entry.links.map(([from, to, strength]) => {
    const path = drawing.appendChild(shape("path"));
    path.setAttribute("class", side.colour);
    path.setAttribute("stroke-width", Math.max((WIDEST * strength) / strongest, 0.5));
    path.setAttribute("opacity", 0.15 + (0.7 * strength) / strongest);
    return { path, strength, upwards: side === above, ends: [text.words[from], side.words[to]] };
  }));
  view.querySelectorAll(".word").forEach((word) => describe(word, links));
  redraws.push(() => links.forEach((link) => draw(link, view.getBoundingClientRect())));
  return view;
}

function describe(word, links) {
  const own = links.filter((link) => link.ends.includes(word));
  const show = (kept) => links.forEach((link) => link.path.classList.toggle("faded", !kept.includes(link)));
  word.title = own
    .map((link) => `${link.ends.map((end) => end.textContent).join(" → ")} ${link.strength.toFixed(3)}`)
    .join("\n");
  word.tabIndex = 0;
  word.onpointerenter = word.onfocus = () => show(own);
  word.onpointerleave = word.onblur = () => show(links);
}

function draw({ path, ends, upwards }, frame) {
  const [[x1, y1], [x2, y2]] = ends.map((word, place) => {
    const box = word.getClientRects()[0];
    const edge = upwards === (place === 0) ? box.top : box.bottom;
    return [box.left + box.width / 2 - frame.left, edge - frame.top];
  });
  const middle = (y1 + y2) / 2;
  path.setAttribute("d", `M${x1} ${y1}C${x1} ${middle} ${x2} ${middle} ${x2} ${y2}`);
}

function documentView(one) {
  const notes = [];
  if (!one.predicted.length) notes.push("no label");
  if (one.gold) notes.push(one.wrong ? `gold: ${one.gold.join(", ") || "no label"}` : "right");
  const about = make(
    "p", "about", make("bdi", "source", one.id),
    make("bdi", `source${one.wrong ? " wrong" : ""}`, notes.join(" · ")),
  );
  // With every label predicted, or none, there is nothing to compare.
  const unopposed = one.predicted.length ? one.predicted.map((label) => ({ label })) : [{ versus: one.labels[0]?.label }];
  const choices = one.choices.length ? one.choices : unopposed;
  return make("article", "document panel", about, ...choices.map((choice) => choiceView(one, choice)));
}

function wanted(one) {
  const { label, show, words } = filters.elements;
  return (!label.value || one.predicted.includes(label.value))
    && (show.value !== "wrong" || one.wrong)
    && (show.value !== "unreproduced" || one.choices.some((choice) => !choice.reproduced))
    && `${one.id} ${one.pieces.join("")}`.toLowerCase().includes(words.value.toLowerCase());
}

function showFrom(start) {
  const kept = documents.filter(wanted);
  const shown = kept.slice(start, start + AT_ONCE);
  [first, redraws] = [start, []];
  list.replaceChildren(...shown.map(documentView));
  count.textContent = shown.length ? `${start + 1}–${start + shown.length} of ${kept.length}` : "No document matches.";
  previous.disabled = !start;
  next.disabled = start + AT_ONCE >= kept.length;
  pages.hidden = kept.length <= AT_ONCE;
  redrawAll();
}

function turnBy(step) {
  showFrom(first + step);
  filters.scrollIntoView();
}

const redrawAll = () => redraws.forEach((redraw) => redraw());
new ResizeObserver(redrawAll).observe(list);
filters.oninput = () => showFrom(0);
filters.onsubmit = (event) => event.preventDefault();
previous.onclick = () => turnBy(-AT_ONCE);
next.onclick = () => turnBy(AT_ONCE);
showFrom(0);
