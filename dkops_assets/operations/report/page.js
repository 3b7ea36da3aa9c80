// Adds the search and the charts to the report in `page.html`, which can be read without them.
"use strict";

const report = JSON.parse(document.getElementById("data").textContent);
const entries = [...document.querySelectorAll(".entry")];
const dayFormat = new Intl.DateTimeFormat("en-GB", {
  day: "numeric",
  month: "short",
  year: report.step_days > 1 ? "numeric" : undefined,
  timeZone: "UTC",
});
const stepLabels = report.steps.map((day) => dayFormat.format(new Date(day)));
const stepName = { 1: "day", 7: "week" }[report.step_days] ?? `${report.step_days / 7} weeks`;
const DAY_MS = 86_400_000;
const firstStepDays = (new Date(report.steps[1]) - new Date(report.steps[0])) / DAY_MS;
const shortNumber = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 2 });
const LONGEST_LABEL = 20;

// Charts

function colour(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
}

function count(number, noun) {
  return `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
}

function describeStep(index) {
  if (report.step_days === 1) return stepLabels[index];
  return `${count(index ? report.step_days : firstStepDays, "day")} from ${stepLabels[index]}`;
}

// Returns a series of points that have one shape and one colour. Each has a `step`, `y` and `text`.
function makeMarks(label, shape, colourName, points) {
  return {
    type: "line",
    label,
    data: points.map((point) => ({ ...point, x: stepLabels[point.step] })),
    showLine: false,
    clip: false,
    pointStyle: shape,
    pointRadius: shape === "circle" ? 3 : 4.5,
    pointHitRadius: 8,
    borderWidth: shape === "crossRot" ? 2 : 0,
    borderColor: colour(colourName),
    backgroundColor: colour(colourName),
  };
}

// Returns the options that all charts share, around one chart's vertical axis.
function makeOptions(yAxis) {
  const title = ([item]) => describeStep(item.parsed.x);
  const label = (item) => item.raw.text ?? `${item.dataset.label}: ${item.formattedValue}`;
  // The caption says what the bars are, so the legend explains only the marks.
  const filter = (item, data) => data.datasets[item.datasetIndex].type === "line";
  const legendLabels = { usePointStyle: true, boxWidth: 7, boxHeight: 7, filter };
  const ticks = { maxRotation: 0, autoSkipPadding: 24 };
  return {
    locale: "en",
    animation: false,
    maintainAspectRatio: false,
    scales: {
      x: { type: "category", offset: true, grid: { display: false }, ticks },
      y: { border: { display: false }, grid: { color: colour("rule") }, ...yAxis },
    },
    plugins: {
      legend: { align: "end", labels: legendLabels },
      tooltip: { displayColors: false, callbacks: { title, label } },
    },
  };
}

// Returns a chart with a bar for each step, and perhaps marks on its base line.
function makeBarChart(label, colourName, values, marks = []) {
  // A first step that is shorter than the others is pale, so that it is not taken for a drop.
  const isShort = (step) => step === 0 && firstStepDays < report.step_days;
  const solid = colour(colourName);
  const bars = {
    label,
    data: values,
    backgroundColor: values.map((_, step) => (isShort(step) ? `${solid}55` : solid)),
    maxBarThickness: 36,
    order: 1, // behind the marks
  };
  const ticks = { maxTicksLimit: 5, precision: 0, callback: (value) => shortNumber.format(value) };
  return {
    type: "bar",
    data: { labels: stepLabels, datasets: [bars, ...marks] },
    options: makeOptions({ beginAtZero: true, ticks }),
  };
}

// Returns a chart of marks in named rows. A point's `y` is the name of its row.
function makeMarkChart(rows, marks) {
  const shorten = (name) =>
    name.length > LONGEST_LABEL ? `${name.slice(0, LONGEST_LABEL - 1)}…` : name;
  const ticks = { autoSkip: false, callback: (index) => shorten(rows[index]) };
  const yAxis = { type: "category", labels: rows, offset: true, grid: { display: false }, ticks };
  return {
    type: "line",
    data: { labels: stepLabels, datasets: marks },
    options: makeOptions(yAxis),
  };
}

function makeVolumeChart(history) {
  const failures = history.failed_runs
    .map((runs, step) => ({ step, y: 0, text: count(runs, "failed run"), runs }))
    .filter((point) => point.runs);
  const marks = failures.length ? [makeMarks("A run failed", "crossRot", "error", failures)] : [];
  return makeBarChart("Rows written", "bar", history.rows_written, marks);
}

function makeCheckChart(checks) {
  const passes = [];
  const failures = [];
  for (const { name, history } of checks) {
    stepLabels.forEach((_, step) => {
      const point = { step, y: name };
      if (history.failed[step]) {
        const rows = history.failing_rows[step];
        const extent = rows ? `, on up to ${count(rows, "row")}` : "";
        const text = `${name} failed ${count(history.failed[step], "time")}${extent}`;
        failures.push({ ...point, text });
      } else if (history.passed[step]) {
        passes.push({ ...point, text: `${name} passed ${count(history.passed[step], "time")}` });
      }
    });
  }
  const names = checks.map((check) => check.name);
  return makeMarkChart(names, [
    makeMarks("Passed", "circle", "calm", passes),
    makeMarks("Failed", "crossRot", "error", failures),
  ]);
}

function makePunctualityChart(periods) {
  const rows = [
    ["On time", "circle", "calm", periods.on_time],
    ["Late", "triangle", "amber", periods.late],
    ["Missing", "crossRot", "error", periods.missing],
  ];
  const marks = rows.map(([name, shape, colourName, counts]) => {
    const points = counts
      .map((number, step) => ({ step, y: name, text: `${name}: ${count(number, "period")}` }))
      .filter((point) => counts[point.step]);
    return makeMarks(name, shape, colourName, points);
  });
  const names = rows.map(([name]) => name);
  return makeMarkChart(names, marks);
}

function addFigure(container, caption, height, configuration) {
  const figure = document.getElementById("figure").content.cloneNode(true);
  const canvas = figure.querySelector("canvas");
  figure.querySelector("figcaption").textContent = caption;
  figure.querySelector(".plot").style.height = `${height}px`;
  canvas.setAttribute("aria-label", caption);
  container.append(figure);
  new Chart(canvas, configuration);
}

// Draws the charts of one table, unless they are there already. A chart of nothing is left out.
function drawCharts(container) {
  if (container.childElementCount) return;
  Chart.defaults.color = colour("muted");
  Chart.defaults.font.family = getComputedStyle(document.body).fontFamily;
  const { history, checks, punctuality } = report.tables[container.dataset.table];
  if (history.runs.some(Boolean)) {
    addFigure(container, `Rows written per ${stepName}`, 160, makeVolumeChart(history));
  }
  if (history.rows_quarantined.some(Boolean)) {
    const chart = makeBarChart("Records quarantined", "amber", history.rows_quarantined);
    addFigure(container, `Records quarantined per ${stepName}`, 160, chart);
  }
  if (checks.length) {
    addFigure(container, "Checks", 64 + 22 * checks.length, makeCheckChart(checks));
  }
  if (punctuality) {
    const chart = makePunctualityChart(punctuality);
    addFigure(container, "Deliveries, by when they were due", 130, chart);
  }
}

// A table's charts are drawn when it is open and near the screen, so a long report opens at once.
const chartWatcher = new IntersectionObserver(
  (changes) => {
    for (const { isIntersecting, target } of changes) {
      if (isIntersecting && target.closest(".entry").open) {
        drawCharts(target.querySelector(".charts"));
      }
    }
  },
  { rootMargin: "300px" },
);

function watchEntry(entry) {
  const content = entry.querySelector(".content");
  chartWatcher.unobserve(content);
  if (entry.open) chartWatcher.observe(content);
}

// A canvas keeps the colours that it was drawn in, so another theme needs new charts.
function resetCharts() {
  Object.values(Chart.instances).forEach((chart) => chart.destroy());
  document.querySelectorAll(".charts").forEach((container) => container.replaceChildren());
  entries.forEach(watchEntry);
}

function preparePrint() {
  document.documentElement.classList.add("printing");
  document.getElementById("more")?.setAttribute("open", "");
  resetCharts();
  document.querySelectorAll(".entry[open]:not([hidden]) .charts").forEach(drawCharts);
}

function endPrint() {
  document.documentElement.classList.remove("printing");
  resetCharts();
}

// Finding a table

const filters = document.getElementById("filters");
const toggle = document.getElementById("toggle");

function applyFilters() {
  const words = filters.search.value.toLowerCase().split(/\s+/);
  for (const entry of entries) {
    const parts = entry.querySelectorAll(".name, .owner, .description");
    const text = [...parts].map((part) => part.textContent.toLowerCase()).join(" ");
    entry.hidden = !(
      words.every((word) => text.includes(word)) &&
      ["", entry.dataset.domain].includes(filters.domain.value) &&
      (!filters.troubled.checked || "troubled" in entry.dataset)
    );
  }
  const shown = entries.filter((entry) => !entry.hidden);
  document.getElementById("no-match").hidden = shown.length > 0;
  if (shown.length === 1) shown[0].open = true;
}

function toggleAll() {
  const opens = toggle.textContent === "Open all";
  entries.forEach((entry) => (entry.open = opens));
  toggle.textContent = opens ? "Close all" : "Open all";
}

// Opens the table that a link names, even if the filters hide it.
function revealEntry(hash) {
  const entry = entries.find((candidate) => `#${candidate.id}` === decodeURIComponent(hash));
  if (!entry) return;
  if (entry.hidden) {
    filters.reset();
    applyFilters();
  }
  entry.open = true;
}

for (const entry of entries) entry.addEventListener("toggle", () => watchEntry(entry));
for (const link of document.querySelectorAll("#now a")) {
  link.addEventListener("click", () => revealEntry(link.hash));
}
filters.addEventListener("input", applyFilters);
filters.addEventListener("submit", (event) => event.preventDefault());
toggle.addEventListener("click", toggleAll);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => {
  // Printing changes the scheme too, and its charts must stay.
  if (!document.documentElement.classList.contains("printing")) resetCharts();
});
addEventListener("beforeprint", preparePrint);
addEventListener("afterprint", endPrint);

document.getElementById("no-scripts").hidden = true;
filters.hidden = entries.length === 0;
entries.forEach(watchEntry);
revealEntry(location.hash);
