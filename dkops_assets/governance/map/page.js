// Draws the data map in `page.html`, and handles its search and filters.
//
// The data comes from `description.py`, the positions from `layOut` in `layout.js`, and the panel's
// contents from `describeView` in `details.js`.
// Text from contracts enters the page only as text nodes, so it can never run as markup.
const data = JSON.parse(document.getElementById("data").textContent);
const viewport = document.getElementById("viewport");
const map = document.getElementById("map");
const details = document.getElementById("details");
const searchBox = document.getElementById("search");
const domainChoice = document.getElementById("domain");
const onlyLineageCheckbox = document.getElementById("isolate");

// The words for each kind of node that is not an entity.
const KIND_LABELS = {
  consumer: "consumer",
  caller: "caller",
  flow: "flow, as a reader",
  missing: "not in the project",
};
// With more edges between domains than this, they are drawn faintly (`.crowded` in `page.css`).
const MANY_CROSSINGS = 12;
// A map that is too wide is made smaller only as far as its text stays legible.
const SMALLEST_FITTING_ZOOM = 0.75;

const nodeById = indexNodes();
// What is on the screen: the selected node's id, each node's button by id, and each edge's line.
const view = { selectedId: null, zoom: 1, buttons: new Map(), lines: new Map() };

// Return the nodes by id, each with the ids of its neighbours in four lists.
function indexNodes() {
  const index = new Map();
  for (const node of data.nodes) {
    index.set(node.id, { ...node, inputs: [], readers: [], callers: [], calls: [] });
  }
  for (const edge of data.edges) {
    if (edge.kind === "calls") {
      index.get(edge.to).callers.push(edge.from);
      index.get(edge.from).calls.push(edge.to);
    } else {
      index.get(edge.to).inputs.push(edge.from);
      index.get(edge.from).readers.push(edge.to);
    }
  }
  return index;
}

// ---- Making elements

// Return a new HTML element. A child is an element or a text, and an empty one is left out.
function makeElement(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children.filter(Boolean));
  return element;
}

function makeSvgElement(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

// Give an element whichever of `x`, `y`, `width` and `height` the box has, and return the element.
function placeElement(element, box) {
  const propertyByKey = { x: "left", y: "top", width: "width", height: "height" };
  for (const [key, property] of Object.entries(propertyByKey)) {
    if (key in box) element.style[property] = `${box[key]}px`;
  }
  return element;
}

// Return the label of a classification, which is the darker the more restricted the class is.
function makeClassLabel(name) {
  const highestRank = Math.max(data.classifications.length - 1, 1);
  const strictness = data.classifications.indexOf(name) / highestRank;
  const isDark = strictness > 0.5;
  const lightness = isDark ? 70 - 45 * strictness : 97 - 36 * strictness;
  const label = makeElement("span", "class", name);
  label.style.setProperty("--light", `${lightness}%`);
  label.style.setProperty("--ink", isDark ? "#fff" : "#1c2430");
  return label;
}

// ---- Choosing nodes

// Return a node's id, with those of all nodes upstream and downstream of it.
function findLineage(id) {
  const upstream = followEdges(id, ["inputs", "callers"]);
  const downstream = followEdges(id, ["readers", "calls"]);
  return new Set([...upstream, ...downstream]);
}

// Return a node's id, with those of all nodes that the named lists of neighbours lead to.
function followEdges(id, neighbourLists) {
  const reached = new Set([id]);
  // The loop also visits the ids that are added to the set while it runs.
  for (const reachedId of reached) {
    for (const list of neighbourLists) {
      for (const neighbourId of nodeById.get(reachedId)[list]) reached.add(neighbourId);
    }
  }
  return reached;
}

// Return the ids of the nodes that have every word of the search, or null if it is empty.
// Those that match by their id come first.
function findSearchMatches() {
  if (!listSearchWords().length) return null;
  const nodes = [...nodeById.values()];
  const matchesById = nodes.filter((node) => hasAllWords(node.id));
  const matchesByDetails = nodes.filter((node) => hasAllWords(joinSearchableText(node)));
  return new Set([...matchesById, ...matchesByDetails].map((node) => node.id));
}

function listSearchWords() {
  return searchBox.value.toLowerCase().split(/\s+/).filter(Boolean);
}

// Tell whether a text has every word of the search.
function hasAllWords(text) {
  return listSearchWords().every((word) => text.toLowerCase().includes(word));
}

function joinSearchableText(node) {
  const columnTexts = node.columns.map((column) => joinColumnText(node, column));
  return [node.id, node.owner, node.classification, node.description, ...columnTexts].join(" ");
}

function joinColumnText(node, column) {
  return `${node.id}.${column.name} ${column.comment ?? ""}`;
}

// Return the columns of a node that the search is for.
// A search that the node's own name satisfies is for a column only if it has the column's name.
function findSearchedColumns(node) {
  if (hasAllWords(node.id)) {
    return node.columns.filter((column) => listSearchWords().includes(column.name.toLowerCase()));
  }
  return node.columns.filter((column) => hasAllWords(joinColumnText(node, column)));
}

// Return the id of the search's best match, or null if there is none.
function findFirstMatch() {
  const [firstId] = findSearchMatches() ?? [];
  return firstId ?? null;
}

// Return the ids to draw: the selection's lineage, or one domain and its neighbours, or all.
function findVisibleIds() {
  if (onlyLineageCheckbox.checked && view.selectedId) return findLineage(view.selectedId);
  if (!domainChoice.value) return new Set(nodeById.keys());
  const members = [...nodeById.values()].filter((node) => node.domain === domainChoice.value);
  return new Set(members.flatMap((node) => [node.id, ...node.inputs, ...node.readers]));
}

// ---- Drawing the map

// Lay out and draw the visible nodes and their edges, in place of what was drawn before.
function drawMap() {
  const ids = findVisibleIds();
  const nodes = [...nodeById.values()].filter((node) => ids.has(node.id));
  const edges = data.edges.filter((edge) => ids.has(edge.from) && ids.has(edge.to));
  view.buttons = new Map(nodes.map((node) => [node.id, makeNodeButton(node)]));
  const layout = layOut(data.domains, nodes, edges, measureWidths(view.buttons));
  for (const [id, button] of view.buttons) placeElement(button, layout.boxes.get(id));
  view.lines = new Map(edges.map((edge) => [edge, makeEdgeLine(edge, layout.paths.get(edge))]));
  const size = { width: layout.width, height: layout.height };
  map.replaceChildren(
    makeElement("div", "tiers", ...layout.lanes.map(makeLaneTitle)),
    ...layout.bands.map(makeBand),
    makeSvgElement("svg", size, makeArrowhead(), ...view.lines.values()),
    ...view.buttons.values(),
  );
  placeElement(map, size);
  const crossings = edges.filter((edge) => edge.crosses_domains);
  map.classList.toggle("crowded", crossings.length > MANY_CROSSINGS);
  fitToWidth();
  updateHighlights();
}

// Return the width that each button needs for its text, by id. This empties the map.
function measureWidths(buttons) {
  const slack = 6; // Text does not shrink exactly in step with the zoom.
  zoomTo(1);
  map.replaceChildren(...buttons.values());
  return new Map([...buttons].map(([id, button]) => [id, button.offsetWidth + slack]));
}

function fitToWidth() {
  const fittingZoom = viewport.clientWidth / parseFloat(map.style.width);
  zoomTo(Math.max(SMALLEST_FITTING_ZOOM, Math.min(1, fittingZoom)));
}

// Return the button that stands for a node on the map. A click selects or deselects the node.
function makeNodeButton(node) {
  let title = node.name;
  let remark = KIND_LABELS[node.kind] ?? "unclassified";
  if (node.kind === "caller") {
    const [, folder, fileName] = node.name.match(/^(.*\/)?(.*)$/s);
    title = fileName;
    remark = folder ?? remark;
  }
  if (node.classification) remark = makeClassLabel(node.classification);
  const button = makeElement(
    "button",
    `node ${chooseLane(node)} ${node.kind}`,
    makeElement("b", "", title),
    makeElement("small", "", remark),
  );
  if (node.external) button.classList.add("external");
  if (node.findings.length) button.append(makeFindingsBadge(node.findings));
  button.dataset.id = node.id;
  button.title = node.name;
  button.onclick = () => selectNode(node.id === view.selectedId ? null : node.id);
  return button;
}

// Return a badge with the number of a node's findings, in the colour of the worst one.
function makeFindingsBadge(findings) {
  const hasError = findings.some((finding) => finding.severity === "error");
  return makeElement("span", `badge ${hasError ? "error" : "warning"}`, String(findings.length));
}

function makeEdgeLine(edge, path) {
  const line = makeSvgElement("path", { class: `edge ${edge.kind}`, d: path });
  if (edge.crosses_domains) line.classList.add("crossing");
  return line;
}

// Return the SVG marker that `page.css` puts at the end of each edge.
function makeArrowhead() {
  const attributes = {
    id: "arrow",
    refX: 7,
    refY: 3.5,
    markerWidth: 7,
    markerHeight: 7,
    markerUnits: "userSpaceOnUse",
    orient: "auto",
  };
  const triangle = makeSvgElement("path", { d: "M0,0 L7,3.5 L0,7 z", fill: "context-stroke" });
  return makeSvgElement("marker", attributes, triangle);
}

// Return the heading above one tier's columns.
function makeLaneTitle(lane) {
  return placeElement(makeElement("span", lane.name, lane.title), lane);
}

// Return the background strip of one domain, with its name.
function makeBand({ domain, ...box }) {
  const band = makeElement("div", "band", makeElement("b", "", domain.name));
  if (domain.external) {
    band.classList.add("external");
    band.append(makeElement("small", "", domain.listed ? " external" : " not listed"));
  }
  return placeElement(band, box);
}

function zoomTo(zoom) {
  view.zoom = Math.max(0.1, Math.min(2, zoom));
  map.style.zoom = view.zoom;
}

// Dim all but the selection's lineage or the search's matches, and fill the panel to suit.
function updateHighlights() {
  const matchIds = view.selectedId ? null : findSearchMatches();
  const litIds = view.selectedId ? findLineage(view.selectedId) : matchIds;
  for (const [id, button] of view.buttons) {
    button.classList.toggle("selected", id === view.selectedId);
    button.classList.toggle("match", matchIds !== null && matchIds.has(id));
    button.classList.toggle("dim", litIds !== null && !litIds.has(id));
  }
  for (const [edge, line] of view.lines) {
    const isLit = litIds !== null && litIds.has(edge.from) && litIds.has(edge.to);
    line.classList.toggle("lit", isLit);
    line.classList.toggle("dim", litIds !== null && !isLit);
  }
  details.replaceChildren(...describeView(matchIds));
  details.scrollTop = 0;
}

// Select a node, or none for null. If the chosen domain hides the node, show all domains.
function selectNode(id) {
  view.selectedId = id;
  const isHidden = id && !view.buttons.has(id);
  if (isHidden) domainChoice.value = "";
  if (isHidden || onlyLineageCheckbox.checked) drawMap();
  else updateHighlights();
  scrollToNode(id, "nearest");
}

// Bring a node into view, if it is drawn. `block` is "nearest" or "center", for the vertical axis.
function scrollToNode(id, block) {
  view.buttons.get(id)?.scrollIntoView({ block, inline: "nearest" });
}

// ---- Starting

domainChoice.append(...data.domains.map((domain) => new Option(domain.name, domain.name)));
domainChoice.onchange = () => {
  view.selectedId = null;
  drawMap();
};
onlyLineageCheckbox.onchange = drawMap;
searchBox.oninput = () => {
  selectNode(null);
  scrollToNode(findFirstMatch(), "center");
};
searchBox.onkeydown = (event) => {
  if (event.key === "Enter") selectNode(findFirstMatch());
};
document.onkeydown = (event) => {
  if (event.key === "Escape") selectNode(null);
};
document.getElementById("smaller").onclick = () => zoomTo(view.zoom / 1.25);
document.getElementById("larger").onclick = () => zoomTo(view.zoom * 1.25);
window.onresize = fitToWidth;
drawMap();
