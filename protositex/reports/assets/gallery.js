"use strict";
// Narrows the gallery. Without this script, the page shows every card.

const search = document.getElementById("search");
const flag = document.getElementById("flag");
const cards = Array.from(document.querySelectorAll(".card"), (node) => ({
  node,
  words: node.textContent.toLowerCase(),
  flags: Array.from(node.querySelectorAll(".flag"), (one) => one.dataset.kind),
}));

function narrow() {
  const words = search.value.trim().toLowerCase();
  let shown = 0;
  for (const card of cards) {
    const flagged = !flag.value || card.flags.some((kind) => ["any", kind].includes(flag.value));
    card.node.hidden = !(flagged && card.words.includes(words));
    shown += !card.node.hidden;
  }
  for (const group of document.querySelectorAll(".group")) {
    group.hidden = !group.querySelector(".card:not([hidden])");
  }
  document.getElementById("count").textContent = `${shown} of ${cards.length}`;
}

// A link must reach its card even when the filters have hidden it.
function reveal(event) {
  const link = event.target.closest("a");
  if (link && document.querySelector(link.getAttribute("href")).hidden) {
    search.value = flag.value = "";
    narrow();
  }
}

if (cards.length) {
  search.addEventListener("input", narrow);
  flag.addEventListener("input", narrow);
  document.addEventListener("click", reveal);
  narrow();
}
