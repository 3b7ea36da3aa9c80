// Draws the data map in `page.html`, and handles its search, filters and panel of details.
//
// The data comes from `description.py`, and the positions from `layOut` in `layout.js`.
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
// The legend's words, by the CSS class of the sample that is drawn beside them.
const LEGEND = {
  reads: "is read by",
  crossing: "crosses a domain",
  references: "is referred to by",
  calls: "calls",
  external: "produced elsewhere",
};
// With more edges between domains than this, they are drawn faintly (`.crowded` in `page.css`).
const MANY_CROSSINGS = 12;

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
  const words = searchBox.value.toLowerCase().split(/\s+/).filter(Boolean);
  if (!words.length) return null;
  const hasAllWords = (text) => words.every((word) => text.toLowerCase().includes(word));
  const nodes = [...nodeById.values()];
  const matchesById = nodes.filter((node) => hasAllWords(node.id));
  const matchesByDetails = nodes.filter((node) => hasAllWords(joinSearchableText(node)));
  return new Set([...matchesById, ...matchesByDetails].map((node) => node.id));
}

function joinSearchableText(node) {
  const columnTexts = node.columns.flatMap((column) => [column.name, column.comment]);
  return [node.id, node.owner, node.classification, node.description, ...columnTexts].join(" ");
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
  const layout = layOut(data.domains, nodes, edges);
  view.buttons = new Map();
  for (const node of nodes) {
    view.buttons.set(node.id, placeElement(makeNodeButton(node), layout.boxes.get(node.id)));
  }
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
  // Fit the map to the width, but only as far as its text stays legible.
  const fittingZoom = viewport.clientWidth / layout.width;
  zoomTo(Math.max(0.75, Math.min(1, fittingZoom)));
  updateHighlights();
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

// ---- The panel of details

// Return the panel's elements: for the selected node, else the search's matches, else the project.
function describeView(matchIds) {
  if (view.selectedId) return describeNode(nodeById.get(view.selectedId));
  if (matchIds) return describeMatches(matchIds);
  return describeProject();
}

// Return the panel's elements for one node: its facts, findings, neighbours and columns.
function describeNode(node) {
  const facts = {
    Domain: node.domain,
    Kind: KIND_LABELS[node.kind] ?? (node.view ? "view" : node.external && "produced elsewhere"),
    Tier: node.tier,
    Class: node.classification && makeClassLabel(node.classification),
    Owner: node.owner,
    Flow: node.flow,
    Contract: node.file,
  };
  const introduction = [makeElement("h2", "", node.name)];
  if (node.description) introduction.push(makeElement("p", "", node.description));
  return [
    ...introduction,
    makeFactList(facts),
    ...makeSection("Findings", node.findings.map((finding) => makeFindingBlock(finding))),
    ...makeSection("Reads", node.inputs.map(makeNodeLink)),
    ...makeSection("Read by", node.readers.map(makeNodeLink)),
    ...makeSection("Called by", node.callers.map(makeNodeLink)),
    ...makeSection("Calls", node.calls.map(makeNodeLink)),
    ...makeSection("Columns", node.columns.map(makeColumnBlock)),
  ];
}

// Return the panel's elements for a search: the number of matches, and a link to each.
function describeMatches(ids) {
  const title = `${ids.size} ${ids.size === 1 ? "match" : "matches"}`;
  return [makeElement("h2", "", title), ...[...ids].map(makeNodeLink)];
}

// Return the panel's elements for the whole project: counts, the legend and all findings.
function describeProject() {
  const countNodes = (kind) => data.nodes.filter((node) => node.kind === kind).length;
  const counts = {
    Domains: String(data.domains.length),
    Entities: String(countNodes("entity")),
    Consumers: String(countNodes("consumer")),
    Findings: String(data.findings.length),
  };
  return [
    makeElement("h2", "", "Overview"),
    makeElement("p", "muted", "Click an entity for its columns, owner and readers."),
    makeFactList(counts),
    ...makeSection("Legend", makeLegend()),
    ...makeSection("Findings", makeProjectFindings()),
  ];
}

// Return a line for each style of edge or node, and one with the labels of all classes.
function makeLegend() {
  const lines = [];
  for (const [name, text] of Object.entries(LEGEND)) {
    lines.push(makeElement("p", "", makeElement("span", `key ${name}`), text));
  }
  const classLabels = data.classifications.flatMap((name) => [makeClassLabel(name), " "]);
  return [...lines, makeElement("p", "", ...classLabels)];
}

// Return a block for each finding, errors first, with a link to its node if it has one.
function makeProjectFindings() {
  const nodeIdByFinding = new Map();
  for (const node of data.nodes) {
    for (const finding of node.findings) nodeIdByFinding.set(JSON.stringify(finding), node.id);
  }
  const errorsFirst = [...data.findings].sort((a, b) => a.severity.localeCompare(b.severity));
  return errorsFirst.map((finding) => {
    const nodeId = nodeIdByFinding.get(JSON.stringify(finding));
    return makeFindingBlock(finding, nodeId && makeNodeLink(nodeId));
  });
}

// Return a heading followed by its items, or nothing if there are no items.
function makeSection(title, items) {
  if (!items.length) return [];
  return [makeElement("h3", "", title), ...items];
}

// Return a list of names and values, without the names whose value is empty.
function makeFactList(facts) {
  const list = makeElement("dl", "");
  for (const [name, value] of Object.entries(facts)) {
    if (value) list.append(makeElement("dt", "", name), makeElement("dd", "", value));
  }
  return list;
}

// Return a button that selects a node, and brings it to the middle of the screen.
function makeNodeLink(id) {
  const node = nodeById.get(id);
  const button = makeElement("button", "link", `${node.domain}.${node.name}`);
  button.onclick = () => {
    selectNode(id);
    scrollToNode(id, "center");
  };
  return button;
}

// Return a finding's rule, message and file as a block. `heading` is an optional first element.
function makeFindingBlock(finding, heading) {
  const place = finding.line ? `${finding.file}:${finding.line}` : finding.file;
  return makeElement(
    "div",
    `finding ${finding.severity}`,
    heading,
    makeElement("b", "", `${finding.severity}: ${finding.rule}`),
    makeElement("p", "", finding.message),
    makeElement("small", "", place),
  );
}

// Return a column's name, type, comment and the columns that it comes from as a block.
function makeColumnBlock(column) {
  const traits = [];
  if (column.type) traits.push(column.type);
  if (!column.nullable) traits.push("required");
  if (column.masked) traits.push("masked");
  const block = makeElement("div", "column", makeElement("b", "", column.name));
  block.append(makeElement("span", "muted", ` ${traits.join(", ")}`));
  if (column.comment) block.append(makeElement("p", "", column.comment));
  if (column.from.length) block.append(makeElement("small", "", `from ${column.from.join(", ")}`));
  return block;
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
drawMap();
