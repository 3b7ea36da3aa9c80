// Makes the contents of the panel beside the data map. `page.js` calls `describeView`, and has the
// data, the search and the functions that make elements.

// The legend's words, by the CSS class of the sample that is drawn beside them.
const LEGEND = {
  reads: "is read by",
  crossing: "crosses a domain",
  references: "is referred to by",
  calls: "calls",
  external: "produced elsewhere",
};

// Return the panel's elements: for the selected node, else the search's matches, else the project.
function describeView(matchIds) {
  if (view.selectedId) return describeNode(nodeById.get(view.selectedId));
  if (matchIds) return describeMatches(matchIds);
  return describeProject();
}

// Return the panel's elements for one node: its facts, findings, neighbours and columns.
// Columns that the search is for come first, and their readers take the place of the table's.
function describeNode(node) {
  const searched = findSearchedColumns(node);
  const others = node.columns.filter((column) => !searched.includes(column));
  const tableReaders = searched.length ? [] : node.readers;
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
    ...searched.map((column) => makeColumnBlock(column, true)),
    makeFactList(facts),
    ...makeSection("Findings", node.findings.map((finding) => makeFindingBlock(finding))),
    ...makeSection("Reads", node.inputs.map(makeNodeLink)),
    ...makeSection("Read by", tableReaders.map(makeNodeLink)),
    ...makeSection("Called by", node.callers.map(makeNodeLink)),
    ...makeSection("Calls", node.calls.map(makeNodeLink)),
    ...makeSection(
      searched.length ? "Other columns" : "Columns",
      others.map((column) => makeColumnBlock(column, false)),
    ),
  ];
}

// Return the panel's elements for a search: a link to each match, with its searched columns.
function describeMatches(ids) {
  const title = `${ids.size} ${ids.size === 1 ? "match" : "matches"}`;
  const elements = [makeElement("h2", "", title)];
  for (const id of ids) {
    const columns = findSearchedColumns(nodeById.get(id));
    const marks = columns.flatMap((column) => [makeElement("mark", "", column.name), " "]);
    elements.push(makeNodeLink(id), ...marks);
  }
  return elements;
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

// Return a column's name, type, comment, sources and readers as a block.
function makeColumnBlock(column, isSearched) {
  const traits = [];
  if (column.type) traits.push(column.type);
  if (!column.nullable) traits.push("required");
  if (column.masked) traits.push("masked");
  const name = makeElement("b", "", isSearched ? makeElement("mark", "", column.name) : column.name);
  const block = makeElement("div", isSearched ? "column searched" : "column", name);
  block.append(makeElement("span", "muted", ` ${traits.join(", ")}`));
  if (column.comment) block.append(makeElement("p", "", column.comment));
  if (column.from.length) block.append(makeElement("small", "", `from ${column.from.join(", ")}`));
  if (column.read_by) block.append(...describeColumnReaders(column));
  return block;
}

// Return a line with the nodes that read a table's column, and one with those that may read it.
function describeColumnReaders(column) {
  const idsByLabel = { "Read by": column.read_by, "May be read by": column.may_be_read_by };
  const lines = [];
  for (const [label, ids] of Object.entries(idsByLabel)) {
    if (ids.length) lines.push(makeElement("small", "readers", label, ...ids.map(makeNodeLink)));
  }
  return lines.length ? lines : [makeElement("small", "readers", "Read by nothing in the project")];
}
