// Searches the manual's passages. The index is in this file, so that it also works from disk.
"use strict";

const passages = {{ index | tojson }};
const form = document.querySelector("form[role=search]");
const element = (tag, fields) => Object.assign(document.createElement(tag), fields);

form.oninput = () => {
  const words = form.search.value.toLowerCase().split(/\s+/).filter(Boolean);
  const count = (text, word) => text.toLowerCase().split(word).length - 1;
  const found = passages
    .map(([href, page, title, text]) => {
      const hits = words.map((word) => 10 * count(title, word) + Math.min(count(text, word), 5));
      return { href, page, title, text, score: hits.every(Boolean) && hits.reduce((a, b) => a + b, 0) };
    })
    .filter((each) => each.score)
    .sort((a, b) => b.score - a.score);
  const items = found.slice(0, 15).map(({ href, page, title, text }) => {
    const start = Math.max(text.toLowerCase().indexOf(words[0]) - 60, 0);
    const item = element("li");
    item.append(element("a", { href, textContent: page === title ? page : `${page}: ${title}` }));
    item.append(element("small", { textContent: `${start ? "…" : ""}${text.slice(start, start + 180)}…` }));
    return item;
  });
  document.querySelector(".found").replaceChildren(...items);
  form.querySelector("output").value = words.length ? `${found.length} found` : "";
};
form.onsubmit = (event) => event.preventDefault();
form.hidden = false;
