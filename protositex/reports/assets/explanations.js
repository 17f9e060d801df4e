"use strict";
// Filters the documents and draws one page of them. Text enters the page only as text nodes.

const PAGE = 20;
const CLAUSES_IN_CONTRAST = 4;
const OUTCOMES = { right: "✓", wrong: "✗ wrong", missed: "missed" };

const byId = (id) => document.getElementById(id);
const { documents, prototypes, colours: colourPairs } = JSON.parse(byId("data").textContent);
const colours = new Map(colourPairs);
const filters = byId("filters").elements;
const sufficient = byId("sufficient").control;
let matches = [];
let first = 0;

function make(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children.filter(Boolean));
  return node;
}

const isolated = (text, className = "") => make("bdi", className, text);
const ownDirection = (node) => Object.assign(node, { dir: "auto" });
const colourOf = (label) => colours.get(label) ?? "";
const chip = (label) => isolated(label, `chip ${colourOf(label)}`);
const fixed = (value) => value.toFixed(2).replace("-", "−");
const signed = (value) => (value < 0 ? "" : "+") + fixed(value);
const isSpare = (clause, rank) => rank > 0 && clause.contribution === 0;
const counted = (count) => count.toLocaleString("en");

// Filtering

function claimFilter() {
  const [label, prototype, show] = ["label", "prototype", "show"].map((key) => filters[key].value);
  const [lowest, highest] = [filters.lowest.valueAsNumber, filters.highest.valueAsNumber];
  const outcomes = show === "error" ? ["wrong", "missed"] : Object.hasOwn(OUTCOMES, show) && [show];
  const narrows = label || prototype || outcomes || !isNaN(lowest) || !isNaN(highest);
  const passes = (claim) =>
    (outcomes ? outcomes.includes(claim.outcome) : claim.predicted || show === "unlabelled") &&
    (!label || claim.label === label) &&
    (!prototype || claim.clauses.some((clause) => clause.prototype === prototype)) &&
    !(claim.score < lowest || claim.score > highest);
  return { narrows, passes };
}

function applyFilters() {
  const { narrows, passes } = claimFilter();
  const words = filters.words.value.trim().toLowerCase();
  matches = [];
  for (const one of documents) {
    const claims = one.claims.filter(passes);
    if (narrows && !claims.length) continue;
    if (filters.show.value === "unlabelled" && one.claims.some((claim) => claim.predicted)) continue;
    if (words && !(one.words ??= `${one.id}\n${one.pieces.join("")}`.toLowerCase()).includes(words)) continue;
    matches.push({ one, claims, scores: claims.map((claim) => claim.score) });
  }
  if (filters.order.value === "lowest") matches.sort((a, b) => Math.min(2, ...a.scores) - Math.min(2, ...b.scores));
  if (filters.order.value === "highest") matches.sort((a, b) => Math.max(-1, ...b.scores) - Math.max(-1, ...a.scores));
  showPage(0);
}

function offerPrototypes(chosen) {
  const label = filters.label.value;
  const cited = new Set();
  for (const claim of documents.flatMap((one) => one.claims)) {
    if (!claim.predicted || (label && claim.label !== label)) continue;
    for (const { prototype } of claim.clauses) if (prototype) cited.add(prototype);
  }
  const ids = [...cited].sort(new Intl.Collator("en", { numeric: true }).compare);
  const options = ids.map((id) => new Option(`${id}: ${prototypes[id].name}`, id));
  filters.prototype.replaceChildren(new Option("All", ""), ...options);
  filters.prototype.value = cited.has(chosen) ? chosen : "";
}

function startAfresh(label = "", prototype = "") {
  byId("filters").reset();
  filters.label.value = label;
  offerPrototypes(prototype);
  applyFilters();
}

// The documents

function showPage(start) {
  first = start;
  const shown = matches.slice(first, first + PAGE);
  const views = shown.map(documentView);
  byId("documents").replaceChildren(...views.map((view) => view.node));
  const range = matches.length > PAGE ? `, showing ${counted(first + 1)}–${counted(first + shown.length)}` : "";
  byId("count").textContent = `${counted(matches.length)} of ${counted(documents.length)} documents${range}`;
  byId("pages").hidden = matches.length <= PAGE;
  byId("previous").disabled = first === 0;
  byId("next").disabled = first + PAGE >= matches.length;
  byId("reason").replaceChildren(make("p", "quiet", "There is no marked clause to explain."));
  views.find((view) => view.lead)?.lead.click();
}

function documentView({ one, claims }) {
  const cites = (clause) => [clause.prototype, ""].includes(filters.prototype.value);
  const marks = one.pieces.map(() => []);
  for (const claim of one.claims) {
    claim.clauses.forEach((clause, rank) => {
      // Marking every spare clause would bury the ones that decided, so they must be asked for.
      const isAskedFor = sufficient.checked || (filters.prototype.value ? cites(clause) : claim.label === filters.label.value);
      if (isAskedFor || !isSpare(clause, rank)) marks[clause.piece].push({ claim, clause, rank });
    });
  }
  const pieces = one.pieces.map((text, at) => (marks[at].length ? clauseView(one, text, marks[at]) : text));
  const asked = one.claims.find((claim) => "needed" in claim);
  const node = make(
    "article", "document panel",
    make("div", "claims", isolated(one.id, "source"), ...one.claims.map((claim) => claimView(claim, pieces)),
      !one.claims.some((claim) => claim.predicted) && make("span", "quiet", "no label")),
    ownDirection(make("p", "text", ...pieces)),
    asked && make("p", "versus quiet", "Not ", isolated(asked.label), `: ${shortfallOf(asked)}`),
  );
  const lead = [...claims, ...one.claims].flatMap((claim) => claim.clauses).find(cites);
  return { node, lead: lead && pieces[lead.piece] };
}

function claimView(claim, pieces) {
  const score = claim.score === null ? "not in the model" : fixed(claim.score);
  const note = OUTCOMES[claim.outcome] ?? (claim.predicted ? "" : "not predicted");
  const classes = `chip ${colourOf(claim.label)} ${claim.predicted ? claim.outcome ?? "" : "absent"}`;
  const node = make(claim.clauses.length ? "button" : "span", classes, isolated(claim.label), make("small", "", `${score} ${note}`));
  node.addEventListener("click", () => {
    if (!claim.clauses.length) return;
    pieces[claim.clauses[0].piece].click();
    // The clause may carry several labels, and this is the one that was asked about.
    const sections = [...byId("reason").querySelectorAll("section")];
    byId("reason").firstChild.after(...sections.filter((section) => section.dataset.label === claim.label));
  });
  return node;
}

function clauseView(one, text, marks) {
  const isChosen = ({ claim }) => claim.label === filters.label.value;
  const isStrongest = ({ claim, rank }) => claim.predicted && rank === 0;
  marks.sort((a, b) => isChosen(b) - isChosen(a) || isStrongest(b) - isStrongest(a));
  const tags = marks.map(({ claim }) => {
    const tag = make("span", `tag ${colourOf(claim.label)}`);
    tag.dataset.label = claim.predicted ? claim.label : `closest to ${claim.label}`;
    return tag;
  });
  const kind = isStrongest(marks[0]) ? "strongest" : marks[0].claim.predicted ? "" : "closest";
  // A real button could not wrap across lines.
  const node = make("span", `clause ${kind} ${colourOf(marks[0].claim.label)}`, text, ...tags);
  Object.assign(node, { role: "button", tabIndex: 0 });
  node.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" && event.key !== " ") return;
    event.preventDefault();
    node.click();
  });
  node.addEventListener("click", () => {
    document.querySelector("[aria-current]")?.removeAttribute("aria-current");
    node.setAttribute("aria-current", "true");
    byId("reason").replaceChildren(ownDirection(make("p", "quote", text)), ...marks.flatMap((mark) => reasonViews(one, mark)));
    byId("reason").scrollTop = 0;
  });
  return node;
}

// The reasons behind a clause

function shortfallOf(claim) {
  return `it scores ${fixed(claim.score)} and needs ${fixed(claim.needed)}; its logit is ${fixed(claim.shortfall)} short.`;
}

function sumView(parts, totalName, total) {
  const rows = parts.flatMap(([name, value]) => [ownDirection(make("dt", "", name)), make("dd", "", signed(value))]);
  return make("dl", "sum", ...rows, make("dt", "", totalName), make("dd", "", signed(total)));
}

// Adds the part that makes the sum come out, unless it is nothing.
function withRest(parts, total) {
  const rest = total - parts.reduce((sum, [, value]) => sum + value, 0);
  return Math.abs(rest) < 0.005 ? parts : [...parts, ["Other clauses", rest]];
}

function reasonViews(one, { claim, clause, rank }) {
  const reason = make("section", colourOf(claim.label), make("h3", "", chip(claim.label), `score ${fixed(claim.score)}`));
  if (claim.predicted) {
    if (isSpare(clause, rank)) reason.append(make("p", "quiet", "This clause would have sufficed, but a stronger one decided."));
    reason.append(sumView(withRest([["Bias", claim.bias], ["This clause", clause.contribution]], claim.logit), "Logit", claim.logit));
  } else {
    reason.append(make("p", "", `This clause came closest. The label was not predicted: ${shortfallOf(claim)}`));
  }
  if (clause.silenced_by) reason.append(make("p", "", "It is silenced by the disabled ", isolated(clause.silenced_by, "source")));
  if (clause.prototype) reason.append(...citation(clause));
  const contrasts = (one.versus?.contrasts ?? []).filter(({ label }) => [label, one.versus.label].includes(claim.label));
  const sections = [reason, ...contrasts.map((contrast) => contrastView(one, contrast))];
  for (const section of sections) section.dataset.label = claim.label;
  return sections;
}

function citation({ prototype: id, similarity }) {
  const { name, summary, exemplars } = prototypes[id];
  const items = exemplars.map((one) => ownDirection(make("li", "", one.text, " ", isolated(one.id, "source"))));
  return [
    make("p", "", `${fixed(similarity)} similar to `, make("b", "", isolated(name)), " ", isolated(id, "source")),
    summary && ownDirection(make("p", "quiet", summary)),
    make("ul", "exemplars", ...items),
  ].filter(Boolean);
}

function contrastView(one, { label, margin, bias, clauses }) {
  const largest = clauses.toSorted((a, b) => Math.abs(b.contribution) - Math.abs(a.contribution)).slice(0, CLAUSES_IN_CONTRAST);
  const parts = clauses.filter((clause) => largest.includes(clause)).map((clause) => [`“${one.pieces[clause.piece]}”`, clause.contribution]);
  return make(
    "section", "contrast",
    make("h4", "", chip(label), " rather than ", chip(one.versus.label)),
    sumView(withRest([["Difference in bias", bias], ...parts], margin), "Difference in logit", margin),
  );
}

// The controls

function turnPage(by) {
  showPage(first + by * PAGE);
  byId("count").focus();
}

byId("filters").addEventListener("submit", (event) => event.preventDefault());
byId("filters").addEventListener("input", (event) => {
  if (event.target === filters.label) offerPrototypes(filters.prototype.value);
  applyFilters();
});
sufficient.addEventListener("input", () => showPage(first));
byId("sufficient").hidden = !documents.some((one) => one.claims.some((claim) => claim.clauses.some(isSpare)));
byId("clear").addEventListener("click", () => startAfresh());
byId("previous").addEventListener("click", () => turnPage(-1));
byId("next").addEventListener("click", () => turnPage(1));
for (const button of document.querySelectorAll(".summary button")) {
  button.addEventListener("click", () => {
    startAfresh(button.dataset.label, button.dataset.prototype);
    byId("count").focus();
  });
}
startAfresh();
