// The paired tests of harness/results/paired.py, for the two rows that the address names.
"use strict";

const data = JSON.parse(document.getElementById("answers").textContent);
const fields = Object.fromEntries([...document.querySelectorAll("select")].map((each) => [each.name, each]));

const mean = (values) => values.reduce((sum, value) => sum + value, 0) / values.length;
const squares = (values, centre = mean(values)) => values.reduce((sum, value) => sum + (value - centre) ** 2, 0);
const byExample = (seeds) => seeds[0].map((_, place) => mean(seeds.map((seed) => seed[place])));
const seedMargin = (values) => (values.length > 1 ? data.seedFactor * Math.sqrt(squares(values) / (values.length - 1)) : 0);

// A row with one seed pairs with each seed of the other.
function minus(a, b) {
  return (a.length > b.length ? a : b).map((_, seed) => (a[seed] ?? a[0]) - (b[seed] ?? b[0]));
}

// P(|Z| > z), by Abramowitz and Stegun's 26.2.17.
function twoSided(z) {
  const t = 1 / (1 + 0.2316419 * z);
  const series = [1.330274429, -1.821255978, 1.781477937, -0.356563782, 0.31938153].reduce((sum, c) => (sum + c) * t, 0);
  return (2 * series * Math.exp((-z * z) / 2)) / Math.sqrt(2 * Math.PI);
}

// `score` maps an example's level to a share. Level 0 is wrong, and 1 + k is certified at k budgets.
function ofMeans(name, rows, score, counted = true) {
  const [a, b] = rows.map((row) => row.levels.map((text) => Array.from(text, (c) => score(c.charCodeAt(0) - 48))));
  const gains = minus(byExample(a), byExample(b));
  const padded = [...gains, 1, -1];
  const centre = mean(padded);
  const margin = Math.hypot((data.z * Math.sqrt(squares(padded))) / padded.length, seedMargin(minus(a.map(mean), b.map(mean))));
  return {
    name,
    show: (value) => (100 * value).toFixed(2),
    values: [a, b].map((seeds) => mean(seeds.map(mean))),
    interval: [centre - margin, centre + margin],
    p: twoSided((data.z * Math.abs(centre)) / margin),
    only: counted ? [1, -1].map((sign) => data.index.filter((_, place) => sign * gains[place] > 0)) : null,
  };
}

function measures(rows) {
  const lines = [ofMeans("Accuracy (%)", rows, (level) => +(level > 0))];
  if (!rows.every((row) => row.radii)) return lines;
  const { budgets } = data;
  lines.push(...budgets.map((budget, k) => ofMeans(`Certified at ${budget} (%)`, rows, (level) => +(level > k + 1))));
  lines.unshift(ofMeans("Mean certified (%)", rows, (level) => Math.max(level - 1, 0) / budgets.length, false));
  return lines;
}

// The figure that ranks the board, where that is a bound on a distribution.
function ofBounds(a, b) {
  const turned = data.bounds[`${b} ${a}`];
  const own = data.bounds[`${a} ${b}`] ?? (turned && { ...turned, values: turned.values.toReversed(), interval: turned.interval.map((end) => -end).reverse() });
  const show = (value) => (data.scale * value).toFixed(data.scale > 1 ? 2 : 4);
  return own ? [{ name: data.rankedBy, show, ...own, lower: !data.higherIsBetter }] : [];
}

function draw() {
  const address = new URLSearchParams(location.search);
  const ids = Object.keys(data.rows);
  fields.a.value = ids.includes(address.get("a")) ? address.get("a") : ids[0];
  fields.b.value = ids.includes(address.get("b")) ? address.get("b") : ids.find((id) => id !== fields.a.value);
  const unknown = ["a", "b"].map((side) => address.get(side)).filter((id) => id && !ids.includes(id));
  const textContent = `The link names a row that this board lacks: ${unknown.join(", ")}. Another is shown in its place.`;
  Object.assign(document.getElementById("unknown"), { hidden: !unknown.length, textContent });
  const lines = [...ofBounds(fields.a.value, fields.b.value), ...measures([fields.a, fields.b].map((field) => data.rows[field.value]))];
  const body = document.querySelector(".differences tbody");
  body.replaceChildren();
  for (const { name, show, values, interval, p, only, lower } of lines) {
    const [larger, smaller] = lower ? "BA" : "AB";
    const result = interval[0] > 0 ? `${larger} is better` : interval[1] < 0 ? `${smaller} is better` : "cannot be told apart";
    const chance = p < 0.001 ? "< 0.001" : p.toFixed(3);
    const counts = only?.map((list) => list.length.toLocaleString("en")) ?? ["–", "–"];
    const line = body.insertRow();
    for (const text of [name, show(values[0] - values[1]), result, ...values.map(show), chance, ...counts]) {
      line.insertCell().textContent = text;
    }
    line.cells[0].className = line.cells[2].className = "words";
    line.cells[1].append(Object.assign(document.createElement("small"), { textContent: interval.map(show).join(" to ") }));
  }
  const listed = lines.filter((line) => line.only);
  const chosen = listed.find((line) => line.name === address.get("in")) ?? listed[0];
  fields.in.replaceChildren(...listed.map((line) => new Option(line.name.replace(" (%)", ""), line.name, false, line === chosen)));
  ["a", "b"].forEach((side, k) => (document.getElementById(`only-${side}`).textContent = chosen.only[k].join(" ") || "None."));
}

document.onchange = () => {
  history.pushState(null, "", `?${new URLSearchParams(Object.values(fields).map((field) => [field.name, field.value]))}`);
  draw();
};
addEventListener("popstate", draw);
addEventListener("pageshow", draw);
