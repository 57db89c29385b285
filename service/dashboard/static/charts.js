// Draws Plotly figures in the page's colours. Plotly is large, so it is fetched only once a chart is in sight.
const figures = new Map();
let loading;

function plotly() {
  loading ??= new Promise((resolve, reject) => {
    const script = document.createElement("script");
    script.src = document.documentElement.dataset.plotly;
    script.onload = () => resolve(window.Plotly);
    script.onerror = reject;
    const start = () => setTimeout(() => document.head.append(script));
    if (document.readyState === "complete") start();
    else addEventListener("load", start);
  });
  return loading;
}

/** A copy in which each colour "var(--name)" has its present value. */
function painted(figure, element) {
  const known = new Map();
  const resolve = (colour) => {
    if (!known.has(colour)) {
      element.style.color = colour;
      known.set(colour, getComputedStyle(element).color);
    }
    return known.get(colour);
  };
  const paint = (value, key) => {
    if (Array.isArray(value)) return value.map((each) => paint(each, key));
    if (value && typeof value === "object") {
      return Object.fromEntries(Object.entries(value).map(([name, each]) => [name, paint(each, name)]));
    }
    return key.includes("color") && String(value).startsWith("var(--") ? resolve(value) : value;
  };
  return paint(figure, "");
}

function template() {
  const font = { family: getComputedStyle(document.body).fontFamily, size: 12, color: "var(--muted)" };
  const axis = {
    gridcolor: "var(--line)", linecolor: "var(--line-strong)", zeroline: false,
    automargin: true, title: { standoff: 10 },
  };
  return {
    layout: {
      font,
      paper_bgcolor: "rgba(0,0,0,0)",
      plot_bgcolor: "rgba(0,0,0,0)",
      colorway: [0, 1, 2, 3, 4, 5, 6, 7].map((number) => `var(--hue-${number})`),
      margin: { t: 12, r: 16, b: 40, l: 52 },
      xaxis: axis,
      yaxis: axis,
      legend: { orientation: "h", x: 0, y: 1.02, yanchor: "bottom" },
      hovermode: "closest",
      hoverlabel: {
        bgcolor: "var(--surface)", bordercolor: "var(--line-strong)", align: "left",
        font: { ...font, color: "var(--text)" },
      },
    },
  };
}

/** A trace with `meta: "links"` leads, on a click, to the address in the point's `customdata`. */
function follow({ points: [point] }) {
  if (point.data.meta === "links") location.assign(point.customdata);
}

export async function draw(element, figure) {
  const isNew = !figures.has(element);
  figures.set(element, figure);
  const Plotly = await plotly();
  const latest = figures.get(element);
  if (!latest) return;
  const { data, layout } = painted({ ...latest, layout: { ...latest.layout, template: template() } }, element);
  await Plotly.react(element, data, layout, { displayModeBar: false, responsive: true });
  if (isNew) element.on("plotly_click", follow);
}

const watcher = new IntersectionObserver((entries) => {
  for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
    watcher.unobserve(target);
    if (!figures.has(target)) draw(target, JSON.parse(target.dataset.figure));
  }
}, { rootMargin: "100px" });

export function drawWhenSeen(element) {
  watcher.observe(element);
}

export function redrawAll() {
  for (const [element, figure] of figures) {
    if (element.isConnected) draw(element, figure);
    else figures.delete(element);
  }
}
