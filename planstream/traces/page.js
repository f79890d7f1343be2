// Text from a run enters the page only through `element`, as text nodes. Only what is in view is drawn.

const trace = JSON.parse(document.getElementById("trace").textContent);
const nodes = new Map(Object.entries(trace.nodes).map(([name, node]) => [name, { ...node, name, children: [] }]));
const critical = new Map(trace.critical_path.map((name, place) => [name, place]));
const $ = (id) => document.getElementById(id);
const ROW = 24, COLUMN = 200, BOX_WIDTH = 150, BOX_PITCH = 40, MARGIN = 18, MOST_EDGES = 3000, MOST_LINKS = 60;
const WAITS = {
  input: "for its inputs", write: "for an earlier write", order: "for the rest of the plan, or earlier steps",
  slot: "for a free slot", concurrency: "for its tool's concurrency limit", rate: "for its tool's rate limit",
  retry: "before a retry", review: "for a critic", approval: "for approval", journal: "for the journal",
  twin: "for an equal call",
};
for (const node of nodes.values()) node.parents.forEach((parent) => nodes.get(parent)?.children.push(node.name));
const addedAt = (node) => Math.max(0,
  Object.values(node.waits).reduce((at, wait) => at - wait, node.started ?? node.ended ?? trace.seconds) + (node.waits.retry ?? 0));

// Text

const visible = (text) => text.replace(/[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g,
  (mark) => "\\u" + mark.charCodeAt(0).toString(16).padStart(4, "0"));
const written = (value, indent) => typeof value === "string" ? value : JSON.stringify(value ?? null, null, indent);
const brief = (value) => written(value).slice(0, 200).replace(/\s+/g, " ");
const dollars = (amount) => `$${amount.toFixed(4)}`;
const count = (number) => (number ?? 0).toLocaleString("en");
const duration = (s) => s >= 0.9995 ? `${s.toFixed(2)} s` : `${(s * 1000).toFixed(s < 0.01 ? 1 : 0)} ms`;
const callText = (node) => `${node.tool}(${Object.values(node.args).map((v) => JSON.stringify(v)).join(", ").slice(0, 200)})`;

function element(tag, attributes, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") made.addEventListener(name, value);
    else if (value !== undefined) made.setAttribute(name, value);
  }
  made.append(...children.filter(Boolean).map((child) => typeof child === "string" ? visible(child) : child));
  return made;
}

// A name that is short of room loses letters, and never an index.
const nameOf = (name) => element("span", { class: "name", title: visible(name) },
  ...name.split(/(\[\d+\]|#\d+)/).map((part, i) => part && element("span", { class: i % 2 ? "index" : undefined }, part)));

// Details

const block = (title, value) => value === undefined ? [] : [element("h3", {}, title), element("pre", { tabindex: 0 }, written(value, 2))];

const inOrder = new Intl.Collator("en", { numeric: true }).compare;

function buttons(names, most) {
  const made = element("div", {}, ...names.slice(0, most).map((name) => element("button", { click: () => reveal(name) }, name)));
  const openAll = () => made.replaceWith(buttons(names, 20 * most));
  if (names.length > most) made.append(element("button", { click: openAll }, `and ${count(names.length - most)} more`));
  return made;
}

const links = (title, names) => names.length ? [element("h3", {}, title), buttons(names, MOST_LINKS)] : [];

const droppedBy = (what, paths) => paths?.length ? [element("p", { class: "dropped" }, `Dropped by ${what}: `, element("del", {}, [paths].flat().join(", ")))] : [];

function showDetails(...parts) {
  $("details").replaceChildren(...parts.filter(Boolean));
  $("details").scrollTop = 0;
}

function describeNode(node) {
  const facts = [
    node.state, node.effect && `a ${node.effect}`,
    node.started !== null && `${duration(node.started)} to ${duration(node.ended ?? node.started)}`,
    node.attempts > 1 && `${node.attempts} tries`, node.reused && "shared an equal call's result",
    isEarly(node) && "began before the message was sent", node.replayed && "from the journal", node.wasted && "a wasted guess",
    critical.has(node.name) && `on the critical path${trace.critical_seconds ? ` for ${duration(trace.critical_seconds[critical.get(node.name)])}` : ""}`,
    node.model, node.usage?.cost > 0 && dollars(node.usage.cost),
    node.usage && `${count(node.usage.input_tokens)} tokens in, ${count(node.usage.output_tokens)} out`,
  ];
  const waits = Object.entries(node.waits).map(([why, seconds]) => element("p", {}, `${duration(seconds)} ${WAITS[why] ?? why}` +
    (why === "order" && node.effect === "write" ? ", because it is a write" : "")));
  const converted = "checked_args" in node && written(node.checked_args) !== written(node.args), isReply = node.tool === "model";
  if (addedAt(node) >= 0.001) waits.unshift(element("p", {}, `${duration(addedAt(node))} to be asked for`));
  showDetails(
    element("h2", {}, node.name), element("p", { class: "soft" }, facts.filter(Boolean).join(" · ")),
    ...(node.decisions?.length ? [element("h3", {}, "Decided"), ...node.decisions.map((each) => decisionOf(each))] : []),
    ...block("Why it was made", node.why ?? undefined),
    ...block(`Written on line ${node.line}`, node.source || undefined), ...links("Written by", node.author ? [node.author] : []),
    ...(waits.length ? [element("h3", {}, "Waited"), ...waits] : []),
    ...block(converted ? "Arguments, as given" : "Arguments", isReply ? undefined : node.args),
    ...block("Arguments, after the contract", converted ? node.checked_args : undefined),
    ...block("Result, before the contract", node.raw),
    ...droppedBy("the contract", node.dropped),
    ...block(isReply ? "Reply" : "Result, after the contract", (isReply && node.reply) || (node.state === "done" ? node.value : undefined)),
    ...block("Narrowed by keep() to", node.narrowed), ...droppedBy("keep()", node.unkept), ...block("Error", node.error ?? undefined),
    ...Object.entries({ "Used": node.parents, "Waited behind": node.held_by, "Used by": node.children })
      .flatMap(([title, names]) => links(title, names.toSorted(inOrder))));
}

const runTitle = () => isOnlyChat ? trace.run_id : `Run ${trace.run_id}`;

function describeRun() {
  showDetails(element("h2", {}, runTitle()),
    !isOnlyChat && element("p", { class: "soft" }, "Choose a call to see its values, and why it waited."),
    ...block("Task", trace.task ?? undefined), ...block("Answer", trace.output ?? undefined), ...block("Error", trace.error ?? undefined),
    ...(trace.notes ?? []).flatMap(noteOf), ...links("Decided", [...nodes.values()].filter((node) => node.decisions?.length).map((node) => node.name)),
    ...links("Paused at", (trace.pending ?? []).map((request) => request.node)), ...links("Critical path", trace.critical_path));
}

// A foldable list. An item has `inside` (items), `cells()`, `describe()`, and perhaps `name` and `keep()`.

function treeList(title, roots, heading) {
  const sheet = element("div", { class: "sheet", role: "none" });
  const scroller = element("div", { class: "scroller", tabindex: 0, role: "tree", "aria-label": title, scroll: draw, keydown }, sheet);
  let rows = [], chosen = null;

  function layOut() {
    const filtered = isFiltered();
    const stack = roots.map((item) => [item, 0]).reverse();
    let all = 0;
    rows = [];
    while (stack.length) {
      const [item, depth] = stack.pop();
      all += item.isGroup ? 0 : 1;
      if (!filtered || item.keep()) rows.push({ item, depth: filtered ? 0 : depth, filtered });
      for (let i = item.folded && !filtered ? -1 : item.inside.length - 1; i >= 0; i--) {
        item.inside[i].outer = item;
        stack.push([item.inside[i], depth + 1]);
      }
    }
    showCount(rows.length, all);
    sheet.replaceChildren(); // or what was drawn would hold the scroller beyond the end of a shorter list
    sheet.style.height = `${rows.length * ROW}px`;
    draw();
  }
  function draw() {
    const first = Math.max(Math.floor(scroller.scrollTop / ROW) - 5, 0);
    const drawn = rows.slice(first, first + scroller.clientHeight / ROW + 12).map(({ item, depth, filtered }, i) => {
      const [label, ...cells] = item.cells(filtered), folds = item.inside.length && !filtered;
      label.prepend(element("span",
        { class: "fold", style: `margin-left:${2 * Math.min(depth, 20)}ch`, "aria-hidden": true, mousedown: () => fold(item, !item.folded) }, folds ? (item.folded ? "▸" : "▾") : ""));
      return element("div", {
        class: `row ${item.marked ? "critical" : ""}`, role: "treeitem", id: item === chosen ? "chosen" : undefined,
        style: `top:${(first + i) * ROW}px`, "aria-level": depth + 1, "aria-selected": item === chosen,
        "aria-expanded": folds ? !item.folded : undefined, mousedown: (event) => { event.preventDefault(); scroller.focus(); choose(item); },
      }, label, ...cells);
    });
    sheet.replaceChildren(...(rows.length ? drawn : [element("p", { class: "empty" }, "Nothing to show.")]));
    scroller.setAttribute("aria-activedescendant", "chosen");
  }
  function fold(item, folded) { item.folded = folded; layOut(); }
  function choose(item) {
    const top = rows.findIndex((row) => row.item === item) * ROW;
    if (top >= 0) scroller.scrollTop = Math.min(Math.max(scroller.scrollTop, top + ROW - scroller.clientHeight), top);
    (chosen = item).describe();
    draw();
  }
  function keydown(event) {
    const at = rows.findIndex((row) => row.item === chosen), page = Math.floor(scroller.clientHeight / ROW);
    const to = { ArrowDown: at + 1, ArrowUp: at - 1, PageDown: at + page, PageUp: at - page, Home: 0, End: rows.length }[event.key];
    if (to !== undefined && rows.length) choose(rows[Math.min(Math.max(to, 0), rows.length - 1)].item);
    else if (event.key === "ArrowRight" && chosen) fold(chosen, false);
    else if (event.key !== "ArrowLeft" || !chosen) return;
    else if (chosen.inside.length && !chosen.folded) fold(chosen, true);
    else if (chosen.outer) choose(chosen.outer);
    event.preventDefault();
  }
  function reveal(item) {
    for (let outer = item.outer; outer; outer = outer.outer) outer.folded = false;
    layOut();
    choose(item);
  }
  return { parts: [heading, scroller].filter(Boolean), scroller, layOut, reveal };
}

const matches = (text) => text.toLowerCase().includes($("filter").value.toLowerCase());
const textOf = (node) => node.text ??= [node.name, node.state, `${node.tool}(${Object.values(node.args).map((v) => JSON.stringify(v)).join(", ")})`,
  node.error, ...(node.decisions ?? []).map(verdictOf), ...(node.tool === "model" ? [] : wordsIn([node.args, node.value]))].join("\n");
const wordsIn = (value) => value && typeof value === "object"
  ? Object.entries(value).flatMap(([key, item]) => [Array.isArray(value) ? [] : key, wordsIn(item)].flat()) : [value];
const isFiltered = () => Boolean($("filter").value || $("critical").checked);
const isKept = (node) => (!$("critical").checked || critical.has(node.name)) && (!$("filter").value || matches(textOf(node)));
const showCount = (kept, all) => { $("count").textContent = isFiltered() ? `${count(kept)} of ${count(all)}` : ""; };

// The timeline

function timeline() {
  const share = (seconds) => `${(100 * seconds) / (trace.seconds || 1)}%`;
  const bar = (kind, from, to) => element("div", { class: `bar ${kind}`, style: `left:${share(from)};width:${share(to - from)}` });
  const moments = { sent: trace.sent_at > 0 && trace.sent_at, spoke: trace.silence > 0 && (trace.sent_at ?? 0) + trace.silence };
  const marks = () => Object.entries(moments).map(([kind, at]) => at && element("div", { class: `mark ${kind}`, style: `left:${share(Math.min(at, trace.seconds))}` }));
  for (const [kind, at] of Object.entries(moments)) document.querySelector(`.key.${kind}`).hidden = !at;
  const items = new Map(), roots = [];

  function cells(item, whole) {
    const node = nodes.get(item.name), name = whole ? item.name : item.name.slice(item.name.lastIndexOf("/") + 1);
    const hidden = item.folded && !whole && item.failures > 0 && element("span", { class: "tag failed" }, `${count(item.failures)} failed inside`);
    if (!node) {
      return [element("div", { class: "label" }, nameOf(name), hidden), element("div", { class: "track" }, item.to > item.from && bar("group", item.from, item.to))];
    }
    const began = node.started ?? node.ended ?? trace.seconds;
    return [
      element("div", { class: "label" }, nameOf(name), hidden, ...(node.decisions ?? []).map(tagOf),
        node.tool !== "model" && element("span", { class: "soft call" }, ` ${callText(node)}`)),
      element("div", { class: "track" }, ...marks(), began > addedAt(node) && bar("waited", addedAt(node), began),
        node.started !== null && bar(`${node.kind} ${node.state}`, began, node.ended ?? began)),
      element("div", { class: `figure ${node.state}` },
        node.wasted ? "wasted" : node.state !== "done" ? node.state : node.reused ? "shared" : duration((node.ended ?? began) - began)),
    ];
  }
  function itemFor(name) {
    if (!items.has(name)) {
      const node = nodes.get(name), item = {
        name, inside: [], isGroup: !node, failures: 0, from: Infinity, to: 0, marked: critical.has(name), cells: (whole) => cells(item, whole),
        keep: () => node && isKept(node),
        describe: () => node ? select(node) : showDetails(element("h2", {}, name), ...links("Its calls", item.inside.map((i) => i.name))),
      };
      items.set(name, item);
      item.outer = name.includes("/") ? itemFor(name.slice(0, name.lastIndexOf("/"))) : null;
      (item.outer?.inside ?? roots).push(item);
    }
    return items.get(name);
  }
  for (const node of [...nodes.values()].sort((a, b) => (a.started ?? trace.seconds) - (b.started ?? trace.seconds))) {
    for (let item = itemFor(node.name); item && node.started !== null; item = item.outer) {
      [item.from, item.to] = [Math.min(item.from, node.started), Math.max(item.to, node.ended ?? 0)];
    }
  }
  for (const node of nodes.values()) {
    for (let item = node.state === "failed" && items.get(node.name).outer; item; item = item.outer) item.failures++;
  }
  const ticks = [0, 1, 2, 3].map((i) => element("span", { style: `left:${25 * i}%` }, i ? duration((trace.seconds * i) / 4) : "0"));
  const list = treeList("Timeline", roots, element("div", { class: "axis", "aria-hidden": true }, element("div", {}), element("div", { class: "track" }, ...ticks)));
  return { ...list, reveal: (name) => items.has(name) && list.reveal(items.get(name)) };
}

// The graph: a column for each depth

function graph() {
  const sheet = element("div", { class: "sheet", role: "none" });
  const scroller = element("div", { class: "scroller", tabindex: 0, role: "listbox", "aria-label": "Graph", scroll: draw, keydown }, sheet);
  let columns = [], places = new Map();
  const x = (name) => MARGIN + places.get(name).column * COLUMN, y = (name) => MARGIN + places.get(name).row * BOX_PITCH;

  function layOut() {
    const kept = new Map([...nodes].filter(([, node]) => isKept(node)));
    const missing = new Map([...kept].map(([name, node]) => [name, node.parents.filter((p) => kept.has(p)).length]));
    [columns, places] = [[], new Map()];
    for (let ready = [...kept.keys()].filter((name) => !missing.get(name)); ready.length;) {
      ready.forEach((name, row) => places.set(name, { column: columns.length, row }));
      columns.push(ready);
      ready = ready.flatMap((name) => kept.get(name).children).filter((c) => kept.has(c) && !missing.set(c, missing.get(c) - 1).get(c));
    }
    showCount(kept.size, nodes.size);
    const tallest = columns.reduce((most, column) => Math.max(most, column.length), 0);
    sheet.replaceChildren(); // as in a list
    Object.assign(sheet.style, { width: `${columns.length * COLUMN}px`, height: `${tallest * BOX_PITCH + MARGIN}px` });
    draw();
  }
  function draw() {
    const { scrollLeft: left, scrollTop: top, clientWidth: width, clientHeight: height } = scroller;
    const within = (list, from, size, pitch) => list.slice(Math.max(Math.floor(from / pitch) - 1, 0), (from + size) / pitch + 2);
    const names = within(columns, left, width, COLUMN).flatMap((column) => within(column, top, height, BOX_PITCH));
    const svg = document.createElementNS("http://www.w3.org/2000/svg", "svg"), seen = new Set();
    Object.assign(svg.style, { left: `${left}px`, top: `${top}px`, width: `${width}px`, height: `${height}px` });
    const edge = (from, to, kind) => {
      const key = JSON.stringify([from, to]);
      if (seen.size >= MOST_EDGES || seen.has(key) || !places.has(from) || !places.has(to)) return;
      seen.add(key);
      const [x1, y1, x2, y2] = [x(from) + BOX_WIDTH - left, y(from) + 14 - top, x(to) - left, y(to) + 14 - top];
      const path = svg.appendChild(document.createElementNS(svg.namespaceURI, "path"));
      // One that skips a column runs in the gap between two rows, so that it touches no other box.
      const bend = (xa, ya, xb, yb) => `C${xa + 24} ${ya} ${xb - 24} ${yb} ${xb} ${yb}`, gutter = COLUMN - BOX_WIDTH;
      const lane = y1 + (y2 < y1 ? -BOX_PITCH : BOX_PITCH) / 2;
      path.setAttribute("d", `M${x1} ${y1}` + (x2 - x1 <= gutter ? bend(x1, y1, x2, y2)
        : `${bend(x1, y1, x1 + gutter, lane)}H${x2 - gutter}${bend(x2 - gutter, lane, x2, y2)}`));
      path.setAttribute("class", `${kind} ${critical.get(from) + 1 === critical.get(to) ? "critical" : ""}`);
    };
    for (const name of names) nodes.get(name).parents.slice(0, 200).forEach((parent) => edge(parent, name, ""));
    for (const name of names) nodes.get(name).children.slice(0, 200).forEach((child) => edge(name, child, ""));
    selected?.held_by.forEach((other) => edge(other, selected.name, "held"));
    sheet.replaceChildren(svg, ...names.map((name) => {
      const node = nodes.get(name);
      return element("div", {
        class: `box label ${node.kind} ${node.state} ${critical.has(name) ? "critical" : ""}`, role: "option", title: name,
        id: node === selected ? "chosen" : undefined, "aria-selected": node === selected, style: `left:${x(name)}px;top:${y(name)}px`,
        mousedown: (event) => { event.preventDefault(); scroller.focus(); reveal(name); },
      }, nameOf(name));
    }));
    if (!places.size) sheet.replaceChildren(element("p", { class: "empty" }, "Nothing to show."));
    scroller.setAttribute("aria-activedescendant", "chosen");
  }
  function reveal(name) {
    if (!places.has(name)) return;
    scroller.scrollLeft = Math.min(Math.max(scroller.scrollLeft, x(name) + COLUMN - scroller.clientWidth), x(name) - MARGIN);
    scroller.scrollTop = Math.min(Math.max(scroller.scrollTop, y(name) + BOX_PITCH - scroller.clientHeight), y(name) - MARGIN);
    select(nodes.get(name));
    draw();
  }
  function keydown(event) {
    const at = places.get(selected?.name), drawn = (names) => names.find((name) => places.has(name));
    const moves = {
      ArrowUp: () => columns[at.column][at.row - 1], ArrowDown: () => columns[at.column][at.row + 1],
      ArrowLeft: () => drawn(selected.parents), ArrowRight: () => drawn(selected.children),
      Home: () => columns[0][0], End: () => columns.at(-1).at(-1),
    };
    if (!moves[event.key]) return;
    event.preventDefault();
    reveal(at ? moves[event.key]() : columns[0]?.[0]);
  }
  return { parts: [scroller], scroller, layOut, reveal };
}

// Search trees

function searches() {
  const roots = trace.searches.map((search, number) => {
    const scores = search.tree.map((node) => node.score).filter((score) => typeof score === "number");
    const low = scores.reduce((a, b) => Math.min(a, b), 0), high = scores.reduce((a, b) => Math.max(a, b), low);
    const ending = search.solved ? "solved" : search.spent ? `ran out of ${search.spent}` : "not solved";
    const items = search.tree.map((node, i) => ({
      inside: [], marked: node.kept, folded: i > 0 && !node.kept,
      keep: () => matches(written(node.state)) && (node.kept || !$("critical").checked),
      cells: () => [
        element("div", { class: "label" }, element("span", { class: "call" }, i ? brief(node.action ?? node.state) : `Search ${number + 1}, ${ending}: ${brief(node.state)}`)),
        element("div", { class: "track" }, typeof node.score === "number" &&
          element("div", { class: `bar ${node.kept ? "model" : "skipped"}`, style: `width:${(100 * (node.score - low)) / (high - low || 1)}%` })),
        element("div", { class: "figure" }, typeof node.score === "number" ? String(Number(node.score.toPrecision(3))) : ""),
      ],
      describe: () => showDetails(element("h2", {}, `Search ${number + 1}, state ${i}`),
        element("p", { class: "soft" }, [`score ${node.score ?? "none"}`, node.visits && `${count(node.visits)} visits`, node.kept && "kept"].filter(Boolean).join(" · ")),
        ...block("Action", node.action ?? undefined), ...block("State", node.state), ...block("Best found", i ? undefined : search.state)),
    }));
    search.tree.forEach((node, i) => items[node.parent]?.inside.push(items[i]));
    return items[0];
  });
  return { ...treeList("Search trees", roots.filter(Boolean)), reveal: () => {} };
}

// The page

const isOnlyChat = trace.turns?.length > 0 && !nodes.size && !trace.task;
const makers = Object.entries({
  ...(!isOnlyChat && { Timeline: timeline, Graph: graph }), ...(trace.searches.length && { "Search trees": searches }),
  ...([...nodes.values()].some((node) => node.kind === "model") && { Conversation: conversation }),
  ...(trace.turns?.length && { Chat: chat }),
});
const views = [];
let view, selected = null;

function select(node) { describeNode((selected = node)); }

function reveal(name) {
  if (nodes.has(name) && !isKept(nodes.get(name))) {
    [$("filter").value, $("critical").checked] = ["", false];
    view.layOut();
  }
  view.reveal(name);
  if (!view.scroller.contains(document.activeElement)) view.scroller.focus({ preventScroll: true });
}

// What leaves the document loses its scroll positions and its focus, so a view notes them as it is left.
function open(index) {
  if (view) {
    const scrolled = [view.scroller, ...view.scroller.querySelectorAll("pre")].map((part) => [part, part.scrollLeft, part.scrollTop]);
    view.left = { scrolled, selected };
  }
  const isNew = !views[index];
  view = views[index] ??= makers[index][1]();
  if (isNew) view.scroller.addEventListener("focusin", (event) => { views[index].focused = event.target; });
  [...$("tabs").children].forEach((tab, i) => tab.setAttribute("aria-selected", i === index));
  $("view").replaceChildren(...view.parts);
  view.layOut();
  for (const [part, left, top] of view.left?.scrolled ?? []) part.scrollTo(left, top);
  (view.focused?.isConnected ? view.focused : view.scroller).focus({ preventScroll: true });
  if (selected && selected !== view.left?.selected) view.reveal(selected.name);
}

function showHeader() {
  const saved = trace.serial_seconds - trace.seconds, wasted = [...nodes.values()].filter((node) => node.wasted).length;
  const figures = isOnlyChat ? {} : {
    ...(typeof trace.silence === "number" && { "Silence": duration(trace.silence) }),
    "Took": duration(trace.seconds), "In series": duration(trace.serial_seconds),
    "Saved": saved > 0 ? `${duration(saved)} (${(trace.serial_seconds / trace.seconds).toFixed(1)}× as fast)` : "nothing",
    "Model calls": count(trace.usage.model_calls), "Tool calls": count(trace.usage.tool_calls) + (wasted ? ` (${count(wasted)} wasted)` : ""),
    "Tokens in, out": `${count(trace.usage.input_tokens)}, ${count(trace.usage.output_tokens)}`,
    ...(trace.usage.cost > 0 && {"Cost": dollars(trace.usage.cost)}),
  };
  $("task").textContent = document.title = visible(brief(trace.task || runTitle()));
  $("outcome").textContent = visible(isOnlyChat ? "" : trace.pending?.length ? "Paused, for a decision" : brief(trace.error ?? trace.output ?? "No answer"));
  $("outcome").classList.toggle("failed", Boolean(trace.error));
  $("notes").append(...(trace.notes ?? []).map((note) => element("button", { class: "tag", click: describeRun }, note.kind)));
  $("figures").append(...Object.entries(figures).map(([name, text]) => element("div", {}, element("dt", {}, name), element("dd", {}, text))));
}

$("tabs").append(...makers.map(([title], index) => element("button", { role: "tab", click: () => open(index) }, title)));
for (const id of ["filter", "critical"]) $(id).addEventListener("input", () => view.layOut());
$("filter").addEventListener("keydown", (event) => ["Enter", "ArrowDown"].includes(event.key) && view.scroller.focus());
$("theme").addEventListener("click", () => {
  const { style } = document.documentElement;
  style.colorScheme = (style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches) ? "light" : "dark";
});
addEventListener("resize", () => view.layOut());
addEventListener("keydown", (event) => {
  if (event.target === $("filter") || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key === "/") { event.preventDefault(); $("filter").focus(); }
  else if (event.key === "Escape") describeRun();
  else if (makers[event.key - 1]) open(event.key - 1);
});
showHeader();
describeRun();
open(0);
