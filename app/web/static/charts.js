// Draws the figures that the server puts in data-figure attributes, in the theme's colours.

const drawn = new Map(); // each chart's figure, as it was last drawn
let plotly;

function loadPlotly() {
  plotly ??= new Promise((resolve, reject) => {
    const script = document.createElement("script");
    script.src = document.querySelector("meta[name=plotly]").content;
    script.onload = () => resolve(window.Plotly);
    script.onerror = () => {
      plotly = undefined;
      reject(new Error("Plotly's script did not load."));
    };
    document.head.append(script);
  });
  return plotly;
}

// Plotly does not read CSS variables.
function themed(json, where = document.documentElement) {
  const style = getComputedStyle(where);
  return JSON.parse(json, (key, value) => {
    const variable = key.endsWith("color") && /^var\((.+)\)$/.exec(value);
    return variable ? style.getPropertyValue(variable[1]) : value;
  });
}

const AXIS = {
  automargin: true,
  gridcolor: "var(--line)",
  linecolor: "var(--edge)",
  zeroline: false,
  ticklabelstandoff: 4,
  title: { standoff: 10, font: { size: 12 } },
};
const TEMPLATE = JSON.stringify({
  layout: {
    paper_bgcolor: "var(--surface)",
    plot_bgcolor: "var(--surface)",
    font: { color: "var(--muted)", family: getComputedStyle(document.body).fontFamily, size: 12 },
    margin: { t: 16, r: 8, b: 8, l: 8 },
    xaxis: { ...AXIS, showline: true },
    yaxis: AXIS,
    showlegend: true,
    legend: {
      orientation: "h",
      traceorder: "normal",
      yref: "container",
      y: 0,
      yanchor: "bottom",
      font: { color: "var(--text)" },
    },
    hoverlabel: { bgcolor: "var(--surface)", bordercolor: "var(--edge)", font: { color: "var(--text)" }, align: "left" },
    modebar: { bgcolor: "var(--surface)", color: "var(--muted)", activecolor: "var(--text)" },
    // On a touch screen, a drag should scroll the page.
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
  },
});
const CONFIG = {
  displaylogo: false,
  showTips: false,
  modeBarButtons: [["resetScale2d"]],
};

const resizing = new ResizeObserver((entries) => {
  for (const { target } of entries) if (target.offsetWidth) window.Plotly.Plots.resize(target);
});

export async function drawCharts() {
  if (!drawn.size && !document.querySelector(".chart")) return;
  const Plotly = await loadPlotly();
  for (const chart of drawn.keys()) {
    if (chart.isConnected) continue;
    resizing.unobserve(chart);
    Plotly.purge(chart);
    drawn.delete(chart);
  }
  for (const chart of document.querySelectorAll(".chart")) {
    const { figure } = chart.dataset;
    if (drawn.get(chart) === figure) continue;
    const isNew = !drawn.has(chart);
    drawn.set(chart, figure);
    const { data, layout } = themed(figure);
    await Plotly.react(chart, data, { ...layout, template: themed(TEMPLATE) }, CONFIG);
    if (isNew) {
      resizing.observe(chart);
      chart.on("plotly_click", ({ points: [point] }) => point.customdata && location.assign(point.customdata));
    }
  }
}

// Saves a chart as it is zoomed and with the lines on show, but in the colours for paper.
// The file is named after its page: study-7-curves.svg.
async function save(chart) {
  const paper = document.body.appendChild(Object.assign(document.createElement("div"), { className: "paper" }));
  const [{ data, layout }, template] = [chart.dataset.figure, TEMPLATE].map((json) => themed(json, paper));
  paper.remove();
  const Plotly = await loadPlotly();
  for (const axis of ["xaxis", "yaxis"]) {
    const { autorange, range } = chart.layout?.[axis] ?? {};
    if (autorange === false) Object.assign(layout[axis], { autorange, range });
  }
  data.forEach((trace, index) => (trace.visible = chart.data?.[index]?.visible !== "legendonly"));
  const words = `${document.title.split(/[:·]/)[0]} ${chart.id.replace(/-chart$/, "")}`;
  const filename = words.toLowerCase().replace(/[^\p{L}\p{N}]+/gu, "-");
  await Plotly.downloadImage({ data, layout: { ...layout, template } }, { format: "svg", filename, width: 640, height: 420 });
}

document.addEventListener("click", ({ target }) => {
  if (target.dataset.save) save(document.getElementById(target.dataset.save));
});

matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => {
  for (const chart of drawn.keys()) drawn.set(chart, null);
  drawCharts();
});
