// Places the data map's nodes and edges, in pixels. `page.js` calls `layOut` and draws the result.
//
// A lane is a vertical strip for one tier, and is one or more columns of nodes wide. A band is a
// horizontal strip for one domain. We choose each node's column. Within a band, the library dagre
// orders the nodes from top to bottom and routes the edges around them.
const NODE_HEIGHT = 40;
const BACKWARD_BEND = 100; // how far an edge that leads to the left swings out at its ends
const GAP = { column: 28, row: 12, band: 12, margin: 24, title: 34, header: 36 };
const LANES = ["callers", "bronze", "silver", "gold", "other", "consumers"];

// Return the lanes and bands, each node's box by id, each edge's SVG path, and the map's size.
// `widthById` has the width that each node needs for its text.
function layOut(domains, nodes, edges, widthById) {
  const { columnById, lanes, columns } = assignColumns(nodes, edges, widthById);
  const bandWidth = findNextColumnX(columns) - GAP.column;
  const boxes = new Map();
  const waypointsByEdge = new Map();
  const bands = [];
  let top = GAP.header;
  for (const domain of domains) {
    const members = nodes.filter((node) => node.domain === domain.name);
    if (!members.length) continue;
    const band = layOutBand(members, edges, columnById, columns, top);
    for (const [id, box] of band.boxes) boxes.set(id, box);
    for (const [edge, waypoints] of band.waypointsByEdge) waypointsByEdge.set(edge, waypoints);
    bands.push({ domain, x: GAP.band, y: top, width: bandWidth, height: band.height });
    top += band.height + GAP.band;
  }
  const paths = new Map();
  for (const edge of edges) {
    const waypoints = waypointsByEdge.get(edge) ?? [];
    paths.set(edge, makeEdgePath(boxes.get(edge.from), boxes.get(edge.to), waypoints));
  }
  return { lanes, bands, boxes, paths, width: bandWidth + GAP.margin, height: top };
}

// Return the name of the lane that a node belongs in.
function chooseLane(node) {
  if (node.kind === "caller") return "callers";
  if (node.kind === "consumer" || node.kind === "flow") return "consumers";
  return ["bronze", "silver", "gold"].includes(node.tier) ? node.tier : "other";
}

// Return the x at which a further column would begin, to the right of these columns.
function findNextColumnX(columns) {
  const last = columns.at(-1);
  return last ? last.x + last.width + GAP.column : GAP.margin;
}

// Give each node a column, and each lane that has nodes as many columns as it needs.
// Columns are counted from 0, across all lanes. Each is as wide as its widest node.
function assignColumns(nodes, edges, widthById) {
  const depthById = measureDepthsInLanes(nodes, edges);
  const lanes = [];
  const columnById = new Map();
  const columns = [];
  for (const name of LANES) {
    const members = nodes.filter((node) => chooseLane(node) === name);
    if (!members.length) continue;
    for (const node of members) columnById.set(node.id, columns.length + depthById.get(node.id));
    const x = findNextColumnX(columns);
    const greatestDepth = Math.max(...members.map((node) => depthById.get(node.id)));
    for (let depth = 0; depth <= greatestDepth; depth += 1) {
      const inColumn = members.filter((node) => depthById.get(node.id) === depth);
      const width = Math.max(0, ...inColumn.map((node) => widthById.get(node.id)));
      columns.push({ x: findNextColumnX(columns), width });
    }
    const title = name[0].toUpperCase() + name.slice(1);
    lanes.push({ name, title, x, width: findNextColumnX(columns) - x - GAP.column });
  }
  return { columnById, lanes, columns };
}

// Return, by id, how long a chain of inputs leads to each node within its own lane.
// An input from another domain counts as one step, so that chains do not add up across domains.
// The nodes must come with inputs before their readers.
function measureDepthsInLanes(nodes, edges) {
  const laneById = new Map(nodes.map((node) => [node.id, chooseLane(node)]));
  const edgesInto = new Map(nodes.map((node) => [node.id, []]));
  for (const edge of edges) edgesInto.get(edge.to).push(edge);
  const depthById = new Map();
  for (const node of nodes) {
    let depth = 0;
    for (const edge of edgesInto.get(node.id)) {
      if (laneById.get(edge.from) !== laneById.get(node.id)) continue;
      const inputDepth = depthById.get(edge.from) ?? -1; // on a cycle it has none yet
      depth = Math.max(depth, edge.crosses_domains ? 1 : inputDepth + 1);
    }
    depthById.set(node.id, depth);
  }
  return depthById;
}

// Place one domain's nodes in a band that starts at the y `top`.
// Return their boxes, the waypoints of the edges that pass a column, and the band's height.
function layOutBand(members, allEdges, columnById, columns, top) {
  const ids = new Set(members.map((node) => node.id));
  const forwardEdges = allEdges
    .filter((edge) => ids.has(edge.from) && ids.has(edge.to))
    .filter((edge) => columnById.get(edge.from) < columnById.get(edge.to));
  const graph = runDagre(members, forwardEdges, columnById);
  const passingYs = new Map(forwardEdges.map((edge) => [edge, findPassingYs(graph, edge)]));

  const usedYs = [...passingYs.values()].flat();
  for (const node of members) {
    const middle = graph.node(node.id).y;
    usedYs.push(middle - NODE_HEIGHT / 2, middle + NODE_HEIGHT / 2);
  }
  const shift = top + GAP.title - Math.min(...usedYs); // from dagre's y to the map's

  const boxes = new Map();
  for (const node of members) {
    const y = graph.node(node.id).y + shift - NODE_HEIGHT / 2;
    boxes.set(node.id, { ...columns[columnById.get(node.id)], y, height: NODE_HEIGHT });
  }
  const waypointsByEdge = new Map();
  for (const [edge, ys] of passingYs) {
    const firstColumn = columnById.get(edge.from) + 1;
    const waypoints = ys.map((y, step) => ({ ...columns[firstColumn + step], y: y + shift }));
    waypointsByEdge.set(edge, waypoints);
  }
  return { boxes, waypointsByEdge, height: Math.max(...usedYs) + shift + GAP.band - top };
}

// Return the y at which dagre leads an edge through each column between the edge's two ends.
function findPassingYs(graph, edge) {
  // Dagre gives a point at each end, at each column, and between each two columns.
  const innerPoints = graph.edge(edge.from, edge.to).points.slice(1, -1);
  return innerPoints.filter((_, index) => index % 2 === 1).map((point) => point.y);
}

// Return a dagre graph in which these nodes are laid out, each in its given column.
// Dagre cannot be told a node's column. It can be told an edge's least length, so an unseen
// anchor holds each node without inputs at the right distance.
function runDagre(nodes, edges, columnById) {
  const graph = new dagre.graphlib.Graph();
  graph.setGraph({ rankdir: "LR", nodesep: GAP.row, edgesep: 4 });
  graph.setNode("anchor", { width: 0, height: 0 });
  for (const node of nodes) graph.setNode(node.id, { width: 1, height: NODE_HEIGHT });
  for (const edge of edges) {
    const length = columnById.get(edge.to) - columnById.get(edge.from);
    graph.setEdge(edge.from, edge.to, { minlen: length });
  }
  const anchorColumn = Math.min(...nodes.map((node) => columnById.get(node.id))) - 1;
  // In reverse, because dagre stacks the nodes from the bottom.
  for (const node of [...nodes].reverse()) {
    if (graph.inEdges(node.id).length) continue;
    graph.setEdge("anchor", node.id, { minlen: columnById.get(node.id) - anchorColumn });
  }
  dagre.layout(graph);
  return graph;
}

// Return the SVG path from one box's right side to another's left side.
// It curves between columns, and runs straight through the column at each waypoint.
function makeEdgePath(fromBox, toBox, waypoints) {
  let x = fromBox.x + fromBox.width;
  let y = fromBox.y + NODE_HEIGHT / 2;
  let path = `M${x},${y}`;
  const end = { ...toBox, y: toBox.y + NODE_HEIGHT / 2 };
  for (const point of [...waypoints, end]) {
    const leadsRight = point.x > x;
    const bend = leadsRight ? (point.x - x) / 2 : BACKWARD_BEND;
    path += ` C${x + bend},${y} ${point.x - bend},${point.y} ${point.x},${point.y}`;
    x = point.x + point.width;
    y = point.y;
    if (point !== end) path += ` H${x}`;
  }
  return path;
}
