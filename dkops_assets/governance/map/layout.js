// Tiers are columns and domains are bands. Within a band, dagre orders the nodes and routes the edges.
const NODE = { width: 204, height: 40 };
const GAP = { column: 40, row: 12, band: 12, margin: 24, title: 34, header: 36 };
const LANES = ["callers", "bronze", "silver", "gold", "other", "consumers"];

function laneOf(node) {
  if (node.kind === "caller") return "callers";
  if (node.kind === "consumer" || node.kind === "flow") return "consumers";
  return ["bronze", "silver", "gold"].includes(node.tier) ? node.tier : "other";
}

// A lane is as wide as its longest chain in one domain. `nodes` come with inputs before their readers.
function columnsOf(nodes, edges) {
  const byId = new Map(nodes.map((node) => [node.id, node]));
  const inputs = new Map(nodes.map((node) => [node.id, []]));
  for (const edge of edges) inputs.get(edge.to).push(edge);
  const depth = new Map();
  for (const node of nodes) {
    const inLane = inputs.get(node.id).filter((edge) => laneOf(byId.get(edge.from)) === laneOf(node));
    depth.set(node.id, Math.max(0, ...inLane.map((e) => (e.crosses_domains ? 1 : (depth.get(e.from) ?? -1) + 1))));
  }
  const lanes = [];
  const column = new Map();
  let count = 0;
  for (const name of LANES) {
    const members = nodes.filter((node) => laneOf(node) === name);
    if (!members.length) continue;
    for (const node of members) column.set(node.id, count + depth.get(node.id));
    const span = 1 + Math.max(...members.map((node) => depth.get(node.id)));
    const title = name[0].toUpperCase() + name.slice(1);
    lanes.push({ name, title, x: leftOf(count), width: leftOf(count + span) - leftOf(count) - GAP.column });
    count += span;
  }
  return { column, lanes, count };
}

function leftOf(column) {
  return GAP.margin + column * (NODE.width + GAP.column);
}

// dagre cannot be told a node's rank, so an unseen anchor holds each source at its column.
function arrange(nodes, edges, column) {
  const graph = new dagre.graphlib.Graph().setGraph({ rankdir: "LR", nodesep: GAP.row, edgesep: 4 });
  const first = Math.min(...nodes.map((node) => column.get(node.id)));
  graph.setNode("anchor", { width: 0, height: 0 });
  for (const node of nodes) graph.setNode(node.id, { ...NODE });
  for (const edge of edges) graph.setEdge(edge.from, edge.to, { minlen: column.get(edge.to) - column.get(edge.from) });
  for (const node of [...nodes].reverse()) { // dagre stacks them from the bottom
    if (!graph.inEdges(node.id).length) graph.setEdge("anchor", node.id, { minlen: column.get(node.id) - first + 1 });
  }
  dagre.layout(graph);
  return graph;
}

function layOut(domains, nodes, edges) {
  const { column, lanes, count } = columnsOf(nodes, edges);
  const boxes = new Map();
  const detours = new Map();
  const bands = [];
  let top = GAP.header;
  for (const domain of domains) {
    const members = nodes.filter((node) => node.domain === domain.name);
    if (!members.length) continue;
    const ids = new Set(members.map((node) => node.id));
    const forward = edges.filter((e) => ids.has(e.from) && ids.has(e.to) && column.get(e.from) < column.get(e.to));
    const graph = arrange(members, forward, column);
    // An edge has a point at each rank and one between ranks: keep those at the columns that it passes.
    const passes = forward.map((edge) =>
      graph.edge(edge.from, edge.to).points.slice(1, -1).filter((_, index) => index % 2).map((point) => point.y));
    const middles = members.map((node) => graph.node(node.id).y);
    const extent = [...middles.flatMap((y) => [y - NODE.height / 2, y + NODE.height / 2]), ...passes.flat()];
    const shift = top + GAP.title - Math.min(...extent);
    members.forEach((node, index) =>
      boxes.set(node.id, { x: leftOf(column.get(node.id)), y: middles[index] + shift - NODE.height / 2, ...NODE }));
    forward.forEach((edge, index) =>
      detours.set(edge, passes[index].map((y, step) => ({ x: leftOf(column.get(edge.from) + step + 1), y: y + shift }))));
    const height = Math.max(...extent) + shift + GAP.band - top;
    bands.push({ domain, x: GAP.band, y: top, width: leftOf(count) - GAP.column, height });
    top += height + GAP.band;
  }
  const paths = new Map(edges.map((e) => [e, pathOf(boxes.get(e.from), boxes.get(e.to), detours.get(e) ?? [])]));
  return { lanes, bands, boxes, paths, width: leftOf(count) - GAP.column + GAP.margin, height: top };
}

function pathOf(from, to, detour) {
  let [x, y] = [from.x + NODE.width, from.y + NODE.height / 2];
  let path = `M${x},${y}`;
  const end = { x: to.x, y: to.y + NODE.height / 2 };
  for (const point of [...detour, end]) {
    const bend = point.x > x ? (point.x - x) / 2 : NODE.width / 2;
    path += ` C${x + bend},${y} ${point.x - bend},${point.y} ${point.x},${point.y}`;
    [x, y] = [point.x + NODE.width, point.y];
    if (point !== end) path += ` H${x}`;
  }
  return path;
}
