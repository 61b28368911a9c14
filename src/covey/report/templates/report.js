const CELL_WIDTH = 44, NAMES_WIDTH = 150, ENTRY_WIDTH = 400; // in pixels
const isTouched = matchMedia("(pointer: coarse)").matches;

// The numbers in a heatmap are legible, or else absent. Where they are the point, it scrolls.
function fitCells(place, data) {
  const cells = data.find((trace) => trace.texttemplate);
  const needed = cells ? NAMES_WIDTH + CELL_WIDTH * cells.x.length : 0;
  if (place.parentElement.matches(".scrolls")) {
    if (0.85 * needed <= place.clientWidth) return;
    place.style.minWidth = `${needed}px`;
    place.parentElement.classList.add("is-wide");
  } else if (0.8 * needed > place.clientWidth) delete cells.texttemplate;
}

// Where few entries of a legend fit on a line, Plotly would hide some behind a scroll bar.
function fitLegend(place, layout) {
  const abreast = Math.max(1, Math.floor(place.clientWidth / ENTRY_WIDTH));
  const extra = Math.ceil(layout.meta.stacked_legend / abreast) + 10 * (abreast - 1) - layout.legend.maxheight;
  if (extra <= 0) return;
  for (const part of [layout.legend, layout.title ?? {}]) {
    part.y = 1 - ((1 - part.y) * layout.height) / (layout.height + extra);
  }
  layout.legend.maxheight += extra;
  layout.height += extra;
  place.style.height = `${layout.height}px`;
}

// Buttons, since a link would lead out of a notebook's frame.
for (const heading of document.querySelectorAll("h2")) {
  const button = document.createElement("button");
  button.textContent = heading.textContent;
  button.onclick = () => heading.parentElement.scrollIntoView();
  document.querySelector("nav").append(button);
}

(async () => {
  const config = { responsive: true, displaylogo: false, showSendToCloud: false };
  if (isTouched) config.displayModeBar = false;
  for (const place of document.querySelectorAll(".figure")) {
    const { data, layout } = JSON.parse(place.nextElementSibling.textContent);
    if (isTouched) layout.dragmode = false; // A finger should scroll the page, and not zoom.
    fitCells(place, data);
    fitLegend(place, layout);
    await Plotly.newPlot(place, data, layout, config);
    await new Promise((resume) => setTimeout(resume)); // The page stays usable between figures.
  }
  document.body.dataset.drawn = "all";
})();
