// Makes each download from what the page shows. Without it, the links lead to the whole table or chart.
"use strict";

function tableText(box, form) {
  const data = JSON.parse(box.querySelector("script").textContent);
  const table = box.previousElementSibling.querySelector("table.ranking");
  const hidden = table ? JSON.parse(table.dataset.hidden ?? "[]") : [];
  const shown = table && [...table.querySelectorAll("tbody[data-row]:not(.off)")].map((row) => row.dataset.row);
  const off = [...(table?.querySelectorAll("[data-quoted].off") ?? [])].map((row) => row.dataset.quoted);
  const ids = shown ? ["", ...shown, ...data.beside.filter((id) => !off.includes(id))] : Object.keys(data.csv);
  const kept = (_, place) => !hidden.includes(data.columns[place]) && (form === "csv" || data.align[place]);
  if (form === "csv") return ids.map((id) => data.csv[id].filter(kept).join(",") + "\n").join("");
  const [header, ...rows] = ids.map((id) => data.latex[id].filter(kept).join(" & ") + " \\\\\n");
  const parts = [data.align.filter(kept).join(""), header, rows.join(""), ""];
  return data.frame.map((text, place) => text + parts[place]).join("");
}

// The chart with its title and legend, less the rows that are filtered out.
function chartAlone(box) {
  const whole = box.querySelector("template").content.firstElementChild.cloneNode(true);
  const drawing = box.closest("figure").querySelector("svg").cloneNode(true);
  whole.querySelector(".drawing").append(drawing);
  let lift = 0;
  for (const entry of whole.querySelectorAll(".entry")) {
    const off = document.querySelector(`tbody.off[data-row="${entry.dataset.row}"]`);
    entry.setAttribute("transform", `translate(0 ${-lift})`);
    entry.classList.toggle("off", Boolean(off));
    lift += off ? Number(entry.dataset.height) : 0;
  }
  for (const each of whole.querySelectorAll(".off")) each.remove();
  const [width, height] = [whole.getAttribute("width"), whole.getAttribute("height") - lift];
  whole.setAttribute("height", height);
  whole.setAttribute("viewBox", `0 0 ${width} ${height}`);
  return whole;
}

// The browser makes the PDF, as it has every font: the page to print is the chart, at its own size.
function printChart(chart) {
  const sheet = Object.assign(document.createElement("div"), { className: "printed" });
  const size = ["width", "height"].map((side) => `${Number(chart.getAttribute(side)) + 1}px`).join(" ");
  const style = Object.assign(document.createElement("style"), { textContent: `@page { size: ${size}; margin: 0; }` });
  sheet.append(style, chart);
  document.body.append(sheet);
  addEventListener("afterprint", () => sheet.remove(), { once: true });
  print();
}

for (const box of document.querySelectorAll(".downloads")) {
  for (const link of box.querySelectorAll("a[data-form]")) {
    const [file, form] = [link.getAttribute("href"), link.dataset.form];
    link.download = file.split("/").at(-1);
    link.onclick = () => {
      const text = form === "svg" ? new XMLSerializer().serializeToString(chartAlone(box)) : tableText(box, form);
      link.href = URL.createObjectURL(new Blob([text]));
      setTimeout(() => link.setAttribute("href", file));
    };
  }
  for (const button of box.querySelectorAll("button")) {
    button.hidden = false;
    button.onclick = () => printChart(chartAlone(box));
  }
}
