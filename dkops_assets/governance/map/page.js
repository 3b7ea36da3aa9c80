// Text from contracts enters the page only as text nodes.
const data = JSON.parse(document.getElementById("data").textContent);
const [viewport, map, details, search, domainChoice, isolate] = ["viewport", "map", "details", "search", "domain", "isolate"]
  .map((id) => document.getElementById(id));
const nodes = new Map(data.nodes.map((node) => [node.id, { ...node, inputs: [], readers: [], callers: [], calls: [] }]));
for (const edge of data.edges) {
  nodes.get(edge.to)[edge.kind === "calls" ? "callers" : "inputs"].push(edge.from);
  nodes.get(edge.from)[edge.kind === "calls" ? "calls" : "readers"].push(edge.to);
}
const KINDS = { consumer: "consumer", caller: "caller", flow: "flow, as a reader", missing: "not in the project" };
const MANY_CROSSINGS = 12;
const view = { selected: null, zoom: 1, boxes: new Map(), lines: new Map() };

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children.filter(Boolean));
  return made;
}

function svgElement(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

function placed(made, box) {
  for (const [property, key] of [["left", "x"], ["top", "y"], ["width", "width"], ["height", "height"]]) {
    if (key in box) made.style[property] = `${box[key]}px`;
  }
  return made;
}

function classLabel(name) {
  const share = data.classifications.indexOf(name) / Math.max(data.classifications.length - 1, 1);
  const label = element("span", "class", name);
  label.style.setProperty("--light", share > 0.5 ? `${70 - 45 * share}%` : `${97 - 36 * share}%`);
  label.style.setProperty("--ink", share > 0.5 ? "#fff" : "#1c2430");
  return label;
}

function lineageOf(id) {
  const follow = (...directions) => {
    const found = new Set([id]);
    for (const next of found) for (const way of directions) nodes.get(next)[way].forEach((other) => found.add(other));
    return found;
  };
  return new Set([...follow("inputs", "callers"), ...follow("readers", "calls")]);
}

function matches() {
  const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
  if (!words.length) return null;
  const has = (texts) => words.every((word) => texts.join(" ").toLowerCase().includes(word));
  const all = [...nodes.values()];
  const byDetail = all.filter((n) => has([n.id, n.owner, n.classification, n.description, ...n.columns.flatMap((c) => [c.name, c.comment])]));
  return new Set([...all.filter((node) => has([node.id])), ...byDetail].map((node) => node.id));
}

function visibleIds() {
  if (isolate.checked && view.selected) return lineageOf(view.selected);
  if (!domainChoice.value) return new Set(nodes.keys());
  const own = [...nodes.values()].filter((node) => node.domain === domainChoice.value);
  return new Set(own.flatMap((node) => [node.id, ...node.inputs, ...node.readers]));
}

function nodeButton(node, box) {
  const severity = node.findings.some((finding) => finding.severity === "error") ? "error" : "warning";
  const [, folder, caller] = node.kind === "caller" ? node.name.match(/^(.*\/)?(.*)$/s) : [];
  const remark = node.classification ? classLabel(node.classification) : folder ?? KINDS[node.kind] ?? "unclassified";
  const button = element("button", `node ${laneOf(node)} ${node.kind}${node.external ? " external" : ""}`,
    element("b", "", caller ?? node.name), element("small", "", remark),
    node.findings.length && element("span", `badge ${severity}`, String(node.findings.length)));
  button.dataset.id = node.id;
  button.title = node.name;
  button.onclick = () => select(node.id === view.selected ? null : node.id);
  return placed(button, box);
}

function draw() {
  const ids = visibleIds();
  const shown = [...nodes.values()].filter((node) => ids.has(node.id));
  const edges = data.edges.filter((edge) => ids.has(edge.from) && ids.has(edge.to));
  const layout = layOut(data.domains, shown, edges);
  view.boxes = new Map(shown.map((node) => [node.id, nodeButton(node, layout.boxes.get(node.id))]));
  view.lines = new Map(edges.map((edge) => [edge,
    svgElement("path", { class: `edge ${edge.kind}${edge.crosses_domains ? " crossing" : ""}`, d: layout.paths.get(edge) })]));
  const arrow = svgElement("marker",
    { id: "arrow", refX: 7, refY: 3.5, markerWidth: 7, markerHeight: 7, markerUnits: "userSpaceOnUse", orient: "auto" },
    svgElement("path", { d: "M0,0 L7,3.5 L0,7 z", fill: "context-stroke" }));
  const size = { width: layout.width, height: layout.height };
  map.replaceChildren(
    element("div", "tiers", ...layout.lanes.map((lane) => placed(element("span", lane.name, lane.title), lane))),
    ...layout.bands.map(({ domain, ...box }) => placed(element("div", `band${domain.external ? " external" : ""}`,
      element("b", "", domain.name), domain.external && element("small", "", domain.listed ? " external" : " not listed")), box)),
    svgElement("svg", size, arrow, ...view.lines.values()),
    ...view.boxes.values());
  placed(map, size).classList.toggle("crowded", edges.filter((edge) => edge.crosses_domains).length > MANY_CROSSINGS);
  zoomTo(Math.max(0.75, Math.min(1, viewport.clientWidth / layout.width))); // fit the width while the text stays legible
  highlight();
}

function zoomTo(zoom) {
  map.style.zoom = view.zoom = Math.max(0.1, Math.min(2, zoom));
}

function highlight() {
  const found = view.selected ? null : matches();
  const lit = view.selected ? lineageOf(view.selected) : found;
  for (const [id, box] of view.boxes) {
    box.classList.toggle("selected", id === view.selected);
    box.classList.toggle("match", Boolean(found?.has(id)));
    box.classList.toggle("dim", Boolean(lit && !lit.has(id)));
  }
  for (const [edge, line] of view.lines) {
    const isLit = Boolean(lit?.has(edge.from) && lit.has(edge.to));
    line.classList.toggle("lit", isLit);
    line.classList.toggle("dim", Boolean(lit) && !isLit);
  }
  const content = view.selected ? describeNode(nodes.get(view.selected)) : found ? describeMatches(found) : describeProject();
  details.replaceChildren(...content.filter(Boolean));
  details.scrollTop = 0;
}

function select(id) {
  view.selected = id;
  const isHidden = id && !view.boxes.has(id);
  if (isHidden) domainChoice.value = "";
  if (isHidden || isolate.checked) draw();
  else highlight();
  view.boxes.get(id)?.scrollIntoView({ block: "nearest", inline: "nearest" });
}

function link(id) {
  const button = element("button", "link", `${nodes.get(id).domain}.${nodes.get(id).name}`);
  button.onclick = () => {
    select(id);
    view.boxes.get(id).scrollIntoView({ block: "center", inline: "nearest" });
  };
  return button;
}

function section(title, items) {
  return items.length ? [element("h3", "", title), ...items] : [];
}

function findingBlock(finding, heading) {
  return element("div", `finding ${finding.severity}`, heading, element("b", "", `${finding.severity}: ${finding.rule}`),
    element("p", "", finding.message), element("small", "", finding.file + (finding.line ? `:${finding.line}` : "")));
}

function columnBlock(column) {
  const traits = [column.type, !column.nullable && "required", column.masked && "masked"].filter(Boolean).join(", ");
  return element("div", "column", element("b", "", column.name), element("span", "muted", ` ${traits}`),
    column.comment && element("p", "", column.comment),
    column.from.length && element("small", "", `from ${column.from.join(", ")}`));
}

function describeNode(node) {
  const facts = Object.entries({
    Domain: node.domain, Kind: KINDS[node.kind] ?? (node.external && "produced elsewhere"), Tier: node.tier,
    Class: node.classification && classLabel(node.classification), Owner: node.owner, Flow: node.flow, Contract: node.file,
  }).filter(([, value]) => value);
  return [
    element("h2", "", node.name), node.description && element("p", "", node.description),
    element("dl", "", ...facts.flatMap(([name, value]) => [element("dt", "", name), element("dd", "", value)])),
    ...section("Findings", node.findings.map((finding) => findingBlock(finding))),
    ...section("Reads", node.inputs.map(link)), ...section("Read by", node.readers.map(link)),
    ...section("Called by", node.callers.map(link)), ...section("Calls", node.calls.map(link)),
    ...section("Columns", node.columns.map(columnBlock)),
  ];
}

function describeMatches(found) {
  return [element("h2", "", `${found.size} ${found.size === 1 ? "match" : "matches"}`), ...[...found].map(link)];
}

function describeProject() {
  const owners = new Map(data.nodes.flatMap((node) => node.findings.map((finding) => [JSON.stringify(finding), node.id])));
  const errorsFirst = [...data.findings].sort((a, b) => a.severity.localeCompare(b.severity));
  const counts = {
    Domains: data.domains.length, Entities: data.nodes.filter((node) => node.kind === "entity").length,
    Consumers: data.nodes.filter((node) => node.kind === "consumer").length, Findings: data.findings.length,
  };
  const keys = { reads: "is read by", crossing: "crosses a domain", references: "is referred to by", calls: "calls", external: "produced elsewhere" };
  return [
    element("h2", "", "Overview"), element("p", "muted", "Click an entity for its columns, owner and readers."),
    element("dl", "", ...Object.entries(counts).flatMap(([name, n]) => [element("dt", "", name), element("dd", "", String(n))])),
    ...section("Legend", [
      ...Object.entries(keys).map(([name, text]) => element("p", "", element("span", `key ${name}`), text)),
      element("p", "", ...data.classifications.flatMap((name) => [classLabel(name), " "])),
    ]),
    ...section("Findings", errorsFirst.map((finding) => {
      const owner = owners.get(JSON.stringify(finding));
      return findingBlock(finding, owner && link(owner));
    })),
  ];
}

domainChoice.append(...data.domains.map((domain) => new Option(domain.name, domain.name)));
domainChoice.onchange = () => {
  view.selected = null;
  draw();
};
isolate.onchange = draw;
search.oninput = () => {
  select(null);
  view.boxes.get([...(matches() ?? [])][0])?.scrollIntoView({ block: "center", inline: "nearest" });
};
search.onkeydown = (event) => event.key === "Enter" && select([...(matches() ?? [])][0] ?? null);
document.onkeydown = (event) => event.key === "Escape" && select(null);
document.getElementById("smaller").onclick = () => zoomTo(view.zoom / 1.25);
document.getElementById("larger").onclick = () => zoomTo(view.zoom * 1.25);
draw();
