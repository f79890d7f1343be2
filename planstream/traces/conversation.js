"use strict";
// The conversation view: each model call in turn, with why it was made, what it was sent and what it replied.
// It is put in one script with page.js, whose helpers it uses.

const MOST_TURNS = 50;

function conversation() {
  const scroller = element("div", { class: "scroller talk", tabindex: 0, "aria-label": "Conversation" });
  const turns = [...nodes.values()].filter((node) => node.kind === "model" && (node.started !== null || node.reply));
  const callsBy = Map.groupBy(nodes.values(), (node) => node.author);
  const firstSent = new Map(); // the call that was first sent each message
  for (const turn of turns) for (const place of turn.sent ?? []) if (!firstSent.has(place)) firstSent.set(place, turn);
  let shown = MOST_TURNS;

  // A folded part is filled only when it is opened, since a long chat has many large messages.
  function folding(summary, fill, open) {
    const made = element("details", { toggle: () => made.children.length === 1 && made.append(...fill()) }, element("summary", {}, summary));
    if (open) { made.append(...fill()); made.open = true; }
    return made;
  }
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
    return element("article", { "data-name": turn.name },
      element("h2", {}, turn.name), turn.why && element("p", { class: "why" }, `Why: ${turn.why}`),
      element("h3", {}, "Was sent"), ...sent(turn), element("h3", {}, "Replied"), ...reply(turn), ...block("Error", turn.error ?? undefined));
  }
  const texts = (turn) => [turn.name, turn.why, turn.reply, turn.error, ...(turn.sent ?? []).map((place) => trace.messages[place]?.text)];

  function layOut() {
    const kept = turns.filter((turn) => (!$("critical").checked || critical.has(turn.name)) && texts(turn).some((text) => matches(text ?? "")));
    const chat = trace.chat?.length > 2 && !$("filter").value &&
      element("article", {}, folding(`All ${count(trace.chat.length)} messages of the chat`, () => trace.chat.map(message)));
    const more = kept.length > shown && element("button", { click: () => { shown *= 2; layOut(); } }, `Show more of the ${count(kept.length)}`);
    scroller.replaceChildren(...[chat, ...kept.slice(0, shown).map(section), more].filter(Boolean));
    if (!kept.length) scroller.append(element("p", { class: "empty" }, "Nothing to show."));
  }
  function reveal(name) {
    if (!nodes.has(name)) return;
    select(nodes.get(name));
    if (nodes.get(name).tool === "model") [...scroller.children].find((part) => part.dataset.name === name)?.scrollIntoView();
  }
  return { parts: [scroller], scroller, layOut, reveal };
}
