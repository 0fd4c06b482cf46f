// Sorts, searches and filters a board's rankings. The address holds the view. The pages are whole without it.
"use strict";

const valueOf = (cell) => (cell.matches("th") ? cell.querySelector(".method").textContent : Number(cell.dataset.value));
const headersOf = (table) => [...table.querySelector(".columns").cells];
const rowsOf = (table) => [...table.querySelectorAll("tbody[data-row]")];
const sameNumber = (one, other) => Boolean(one && other) && Number(one) === Number(other);
const budgetOf = (headers, view) => headers.find((header) => sameNumber(header.dataset.budget, view.get("budget")));

function sort(table, view) {
  const headers = headersOf(table);
  // A link may name a column that this screen does not show.
  const named = headers.find((each) => each.dataset.column === view.get("sort") && getComputedStyle(each).display !== "none");
  const header = named ?? budgetOf(headers, view) ?? headers[0];
  const order = ["ascending", "descending"].find((each) => named && each === view.get("order")) ?? header.dataset.first;
  const sign = order === "ascending" ? 1 : -1;
  const values = new Map(rowsOf(table).map((row) => [row, valueOf(row.rows[0].cells[header.cellIndex])]));
  const compare = (one, other) => {
    const [a, b] = [values.get(one), values.get(other)];
    // A row without a value never comes first.
    const first = typeof a === "string" ? sign * a.localeCompare(b) : Number.isNaN(a) - Number.isNaN(b) || sign * (a - b);
    return first || one.dataset.place - other.dataset.place;
  };
  // Each group is sorted by itself, so that an unranked row never rises among the ranked.
  const groups = Map.groupBy(table.tBodies, (body) => body.dataset.group).values();
  const sorted = [...groups].flatMap((own) => [...own.filter((each) => !values.has(each)), ...own.filter((each) => values.has(each)).sort(compare)]);
  table.tHead.after(...sorted);
  for (const each of headers) each.ariaSort = each === header ? order : null;
}

function matches(texts, badges, view) {
  const text = texts.join(" ").toLowerCase();
  return (
    (view.get("search") ?? "").toLowerCase().split(/\s+/).every((word) => text.includes(word)) &&
    view.getAll("with").every((badge) => badges.includes(badge)) &&
    !view.getAll("without").some((badge) => badges.includes(badge))
  );
}

// The search reads a row's name, settings and data set. Its badges have filters of their own.
function rowMatches(row, view) {
  const parts = [...row.querySelector("th").childNodes];
  const texts = (badges) => parts.filter((part) => Boolean(part.matches?.(".badge")) === badges).map((part) => part.textContent);
  return matches([...texts(false), row.closest("table").dataset.dataset], texts(true), view);
}

function chooseColumns(table, view) {
  const headers = headersOf(table);
  const chosen = budgetOf(headers, view);
  const hidden = (header) => (chosen && "budget" in header.dataset ? header !== chosen : view.getAll("hide").includes(header.dataset.column));
  for (const line of table.querySelectorAll("tr:not(.groups, .message)")) {
    for (const header of headers) line.cells[header.cellIndex].hidden = hidden(header);
  }
  for (const cell of table.querySelectorAll(".groups > *")) {
    const count = headers.filter((header) => header.dataset.part === cell.dataset.part && !header.hidden).length;
    Object.assign(cell, { hidden: !count, colSpan: count });
  }
  const settings = view.getAll("hide").includes("settings");
  table.classList.toggle("one-budget", Boolean(chosen));
  table.classList.toggle("no-settings", settings);
  table.dataset.hidden = JSON.stringify([...headers.filter(hidden).map((header) => header.dataset.column), ...(settings ? ["settings"] : [])]);
}

function controlBoard(form) {
  const tables = [...document.querySelectorAll("table.ranking")];
  const rows = tables.flatMap(rowsOf);
  const folds = [...document.querySelectorAll("details[data-fold]")];
  const marks = Map.groupBy(document.querySelectorAll("[data-row]"), (mark) => mark.dataset.row);
  const current = () => new URLSearchParams(location.search);

  function show() {
    const view = current();
    for (const field of form.querySelectorAll("[name]")) {
      if (field.type === "checkbox") field.checked = view.getAll(field.name).includes(field.value);
      else if (field.options) field.value = [...field.options].find((option) => sameNumber(option.value, view.get(field.name)))?.value ?? "";
      else if (field.value !== (view.get(field.name) ?? "")) field.value = view.get(field.name) ?? "";
    }
    for (const row of rows) {
      const off = !rowMatches(row, view);
      for (const mark of marks.get(row.dataset.row)) mark.classList.toggle("off", off);
    }
    for (const row of document.querySelectorAll("tr[data-quoted]")) row.classList.toggle("off", !rowMatches(row, view));
    for (const foot of document.querySelectorAll("tfoot.published")) foot.hidden = !foot.querySelector("[data-quoted]:not(.off)");
    for (const line of document.querySelectorAll("g[data-name]")) line.classList.toggle("off", !matches([line.dataset.name], [], view));
    for (const key of document.querySelectorAll("li[data-lines]")) key.hidden = !key.closest("figure").querySelector(`${key.dataset.lines}:not(.off)`);
    for (const table of tables) {
      for (const heading of table.querySelectorAll(".heading")) {
        heading.hidden = rowsOf(table).every((row) => row.dataset.group !== heading.dataset.group || row.matches(".off"));
      }
      chooseColumns(table, view);
      sort(table, view);
    }
    for (const fold of folds) {
      fold.open = view.getAll("open").includes(fold.dataset.fold) || location.hash === `#${fold.id}`;
      fold.hidden = !fold.querySelector("tbody[data-row]:not(.off)");
    }
    const shown = rows.filter((row) => !row.matches(".off")).length;
    form.querySelector("output").value = shown < rows.length ? `${shown} of ${rows.length} rows` : "";
    form.querySelector(".reset").hidden = !location.search;
    form.querySelector("details").open ||= ["with", "without", "hide"].some((name) => view.has(name));
  }

  // Typing and unfolding change the entry in the history, so that Back is not one letter at a time.
  function change(name, values, step = "pushState", view = current()) {
    view.delete(name);
    for (const value of values.filter(Boolean)) view.append(name, value);
    history[step](null, "", `${location.pathname}${view.size ? "?" : ""}${view}`);
    show();
  }

  for (const header of tables.flatMap(headersOf)) {
    const button = document.createElement("button");
    button.append(...header.childNodes);
    header.append(button);
    button.onclick = () => {
      const view = current();
      view.set("sort", header.dataset.column);
      const reversed = header.ariaSort === "ascending" ? "descending" : "ascending";
      change("order", [header.ariaSort ? reversed : header.dataset.first], "pushState", view);
    };
  }
  for (const row of rows) {
    const light = (on) => () => {
      row.closest(".section").classList.toggle("lighting", on);
      for (const mark of marks.get(row.dataset.row)) mark.classList.toggle("lit", on);
    };
    for (const event of ["pointerenter", "focusin"]) row.addEventListener(event, light(true));
    for (const event of ["pointerleave", "focusout"]) row.addEventListener(event, light(false));
  }
  for (const fold of folds) {
    fold.ontoggle = () => change("open", folds.filter((each) => each.open).map((each) => each.dataset.fold), "replaceState");
  }
  // The address loses its hash once the fold is listed in it, so the page must scroll there itself.
  const showPlace = () => {
    show();
    document.getElementById(location.hash.slice(1))?.scrollIntoView();
  };
  form.onsubmit = (event) => event.preventDefault();
  form.oninput = ({ target: { name } }) => {
    const view = current();
    if (name === "budget") for (const key of ["sort", "order"]) view.delete(key); // it sorts by itself
    change(name, new FormData(form).getAll(name), name === "search" && view.has(name) ? "replaceState" : "pushState", view);
  };
  form.querySelector(".reset").onclick = () => change("", [], "pushState", new URLSearchParams());
  form.hidden = false;
  addEventListener("popstate", showPlace);
  showPlace();
}

document.querySelectorAll("form.board").forEach(controlBoard);
