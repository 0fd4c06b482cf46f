// Sorts, searches and filters the rankings. The pages are whole without it.
"use strict";

function valueOf(cell) {
  if (cell.matches("th")) return cell.querySelector(".method").textContent;
  const text = cell.dataset.value ?? cell.querySelector("b")?.textContent ?? "";
  return parseFloat(text.replaceAll(",", ""));
}

function enliven(section) {
  const table = section.querySelector("table.ranking");
  const form = section.querySelector("form.controls");
  if (!table || !form) return;
  const rows = [...table.querySelectorAll("tbody[data-row]")];
  const groups = Map.groupBy(rows, (row) => row.dataset.group);
  const headings = new Map([...table.querySelectorAll(".heading")].map((each) => [each.dataset.group, each]));
  const headers = [...table.querySelector(".columns").cells];
  const marks = Map.groupBy(section.querySelectorAll("[data-row]"), (mark) => mark.dataset.row);

  function sort(header, order) {
    const sign = order === "ascending" ? 1 : -1;
    const values = new Map(rows.map((row) => [row, valueOf(row.rows[0].cells[header.cellIndex])]));
    const compare = (one, other) => {
      const [a, b] = [values.get(one), values.get(other)];
      if (typeof a === "string") return sign * a.localeCompare(b);
      // A row without a value never comes first.
      return Number.isNaN(a) - Number.isNaN(b) || sign * (a - b) || 0;
    };
    // Each group is sorted by itself, so that an unranked row never rises among the ranked.
    const sorted = [...groups].flatMap(([name, own]) => [headings.get(name) ?? [], own.toSorted(compare)].flat());
    table.tHead.after(...sorted);
    for (const each of headers) each.ariaSort = each === header ? order : null;
  }

  function firstOrder(header) {
    const lower = "metric" in header.dataset && table.dataset.better === "lower";
    return header.dataset.first ?? (lower ? "ascending" : "descending");
  }

  function filter() {
    const words = form.elements.search.value.toLowerCase().split(/\s+/);
    const off = new Set([...form.querySelectorAll("[name=badge]:not(:checked)")].map((box) => box.value));
    let shown = 0;
    for (const row of rows) {
      const name = row.querySelector("th");
      const hidden =
        !words.every((word) => name.textContent.toLowerCase().includes(word)) ||
        [...name.querySelectorAll(".badge")].some((badge) => off.has(badge.textContent));
      for (const mark of marks.get(row.dataset.row)) mark.classList.toggle("off", hidden);
      shown += !hidden;
    }
    for (const [name, heading] of headings) heading.hidden = groups.get(name).every((row) => row.matches(".off"));
    form.querySelector("output").value = shown < rows.length ? `${shown} of ${rows.length} rows` : "";
  }

  function chooseBudget(chosen) {
    const budgets = headers.filter((header) => "budget" in header.dataset);
    for (const line of table.querySelectorAll("tr:not(.groups, .message)")) {
      for (const header of budgets) {
        line.cells[header.cellIndex].hidden = chosen !== "" && header.dataset.budget !== chosen;
      }
    }
    table.querySelector(".group").colSpan = chosen === "" ? budgets.length : 1;
    table.classList.toggle("one-budget", chosen !== "");
    const header = chosen === "" ? headers[0] : budgets[chosen];
    sort(header, firstOrder(header));
  }

  for (const header of headers) {
    const button = document.createElement("button");
    button.append(...header.childNodes);
    header.append(button);
    button.onclick = () => {
      const reversed = header.ariaSort === "ascending" ? "descending" : "ascending";
      sort(header, header.ariaSort ? reversed : firstOrder(header));
    };
  }
  headers[0].ariaSort = "ascending";
  for (const row of rows) {
    const light = (on) => () => {
      section.classList.toggle("lighting", on);
      for (const mark of marks.get(row.dataset.row)) mark.classList.toggle("lit", on);
    };
    for (const event of ["pointerenter", "focusin"]) row.addEventListener(event, light(true));
    for (const event of ["pointerleave", "focusout"]) row.addEventListener(event, light(false));
  }
  form.onsubmit = (event) => event.preventDefault();
  form.oninput = ({ target }) => (target.name === "budget" ? chooseBudget(target.value) : filter());
  form.autocomplete = "off"; // or going back would restore the controls, and not the table
  form.hidden = false;
}

document.querySelectorAll(".section").forEach(enliven);
