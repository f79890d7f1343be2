// The conversation view: each model call in turn, with why it was made, what it was sent and what it replied.
// It is put in one script with page.js, whose helpers it uses.

function conversation() {
  const turns = [...nodes.values()].filter((node) => node.kind === "model" && (node.started !== null || node.reply));
  const callsBy = Map.groupBy(nodes.values(), (node) => node.author);
  const firstSent = new Map(); // the call that was first sent each message
  for (const turn of turns) for (const place of turn.sent ?? []) if (!firstSent.has(place)) firstSent.set(place, turn);

  function message({ role, text }) {
    const isPrompt = ["system", "tools"].includes(role);
    return folding(isPrompt ? `${role}: ${count(text.length)} characters` : role, () => [element("pre", {}, text)], !isPrompt);
  }
  function sent(turn) {
    if (!turn.sent) return [element("p", { class: "soft" }, "Not recorded: the reply came from a journal or a hook, or the trace is old.")];
    const all = (places) => places.map((place) => trace.messages[place]).filter(Boolean).map(message);
    const firstNew = turn.sent.findIndex((place) => firstSent.get(place) === turn), known = firstNew < 0 ? turn.sent.length : firstNew;
    const before = known > 0 && folding(`${count(known)} earlier message${known > 1 ? "s" : ""}`, () => all(turn.sent.slice(0, known)));
    return [before, ...all(turn.sent.slice(known))];
  }
  // A call knows its line within the plan, and the plan may begin anywhere in the reply.
  function reply(turn) {
    const lines = written(turn.reply ?? turn.value ?? "").split("\n"), calls = callsBy.get(turn.name) ?? [];
    const byLine = Map.groupBy(calls, (call) => call.line);
    const fits = (offset) => [...byLine].every(([line, [call]]) => lines[line - 1 + offset]?.includes(call.source?.trim()));
    const offset = calls.length ? [...lines.keys()].find(fits) : undefined;
    const rows = lines.map((text, i) => element("div", { class: "line" }, element("span", {}, text || " "),
      buttons((byLine.get(i + 1 - offset) ?? []).map((call) => call.name), 6)));
    return [element("div", { class: "reply" }, ...rows), ...links("Its calls", offset === undefined ? calls.map((call) => call.name) : [])];
  }
  function section(turn) {
    const decided = (callsBy.get(turn.name) ?? []).flatMap((call) => (call.decisions ?? []).map((each) => decisionOf(each, call.name)));
    return element("article", { "data-name": turn.name },
      element("h2", {}, turn.name), turn.why && element("p", { class: "why" }, `Why: ${turn.why}`),
      element("h3", {}, "Was sent"), ...sent(turn), element("h3", {}, "Replied"), ...reply(turn), ...decided, ...block("Error", turn.error ?? undefined));
  }
  const texts = (turn) => [turn.name, turn.why, turn.reply, turn.error, ...(turn.sent ?? []).map((place) => trace.messages[place]?.text)];
  const isShown = (turn) => (!$("critical").checked || critical.has(turn.name)) && texts(turn).some((text) => matches(text ?? ""));
  const history = trace.chat?.length > 2 && !trace.turns?.length &&
    element("article", {}, folding(`All ${count(trace.chat.length)} messages of the chat`, () => trace.chat.map(message)));
  const list = articles("Conversation", turns, section, isShown, select, history);

  function reveal(name) {
    if (!nodes.has(name)) return;
    if (turns.includes(nodes.get(name))) list.choose(nodes.get(name));
    select(nodes.get(name));
  }
  return { ...list, reveal };
}

// The chat view: each message with its plans, decisions and notes.

function chat() {
  function message({ role, text, work }) {
    if (work && role !== "assistant") return folding("What the model was told", () => [element("pre", {}, text)]);
    return element("div", {}, element("h3", {}, work ? "Plan" : capital(role)), element("pre", { class: work ? "reply" : undefined }, text));
  }
  function section(turn) {
    const facts = [turn.run_id, turn.run_id === trace.run_id && "this page's run", turn.silence > 0 && `${duration(turn.silence)} of silence`];
    const notes = turn.notes ?? [], isFirst = (note) => !["offer made", "offer dropped", "unanswered"].includes(note.kind);
    return element("article", {},
      element("h2", {}, `${trace.turns.indexOf(turn) + 1}. `, element("span", { class: "soft" }, facts.filter(Boolean).join(" · "))),
      ...notes.filter(isFirst).flatMap(noteOf), ...turn.messages.map(message),
      ...(turn.decisions ?? []).map((each) => decisionOf(each, callText({ args: {}, ...each }))), ...notes.filter((note) => !isFirst(note)).flatMap(noteOf));
  }
  const isShown = (turn) => matches([...wordsIn(turn), ...(turn.decisions ?? []).map(verdictOf)].join("\n"));
  return { ...articles("Chat", trace.turns, section, isShown, () => {}), reveal: (name) => nodes.has(name) && select(nodes.get(name)) };
}

// A column of articles. Each is made once, so that it keeps its folds.

const MOST_ARTICLES = 50;

function articles(title, items, make, isShown, describe, heading) {
  const scroller = element("div", { class: "scroller talk", tabindex: 0, "aria-label": title, keydown });
  const made = new Map();
  let kept = [], shown = MOST_ARTICLES, chosen = null;

  function articleOf(item) {
    if (!made.has(item)) {
      made.set(item, Object.assign(make(item), { tabIndex: -1 })).get(item).addEventListener("focusin", () => mark(item));
    }
    return made.get(item);
  }
  const more = element("button", { click: () => { shown *= 2; layOut(); } }), empty = element("p", { class: "empty" }, "Nothing to show.");

  function layOut() {
    kept = isFiltered() ? items.filter(isShown) : items;
    showCount(kept.length, items.length);
    more.textContent = `Show more of the ${count(kept.length)}`;
    const parts = [!$("filter").value && heading, ...kept.slice(0, shown).map(articleOf), kept.length > shown && more, !kept.length && empty].filter(Boolean);
    if (parts.length !== scroller.children.length || parts.some((part, i) => part !== scroller.children[i])) scroller.replaceChildren(...parts);
  }
  function mark(item) {
    made.get(chosen)?.removeAttribute("aria-current");
    made.get((chosen = item)).setAttribute("aria-current", true);
  }
  function choose(item) {
    if (!kept.includes(item)) return;
    if (kept.indexOf(item) >= shown) { shown = kept.indexOf(item) + MOST_ARTICLES; layOut(); }
    articleOf(item).focus({ preventScroll: true });
    articleOf(item).scrollIntoView();
    mark(item);
    describe(item);
  }
  function keydown(event) {
    const at = kept.indexOf(chosen), to = { ArrowDown: at + 1, ArrowUp: at - 1, Home: 0, End: kept.length }[event.key];
    if (to === undefined || event.target.scrollHeight > event.target.clientHeight && event.target.matches("pre")) return;
    event.preventDefault();
    choose(kept[Math.min(Math.max(to, 0), kept.length - 1)]);
  }
  return { parts: [scroller], scroller, layOut, choose };
}

// A folded part is filled only when it is opened, since a long chat has many large messages.
function folding(summary, fill, open) {
  const made = element("details", { toggle: () => made.children.length === 1 && made.append(...fill()) }, element("summary", {}, summary));
  if (open) { made.append(...fill()); made.open = true; }
  return made;
}
