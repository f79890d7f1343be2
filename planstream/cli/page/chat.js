// An AG-UI client. Events change `chat`, and `draw` makes the page agree with that.
// Text enters the page only as text nodes.

const chat = { messages: [], state: {}, progress: new Map(), interrupts: [], error: "", editing: null };
const decided = new Map(); // by interrupt, until all have an answer
let connection = null;
let stopped = false;

const $ = (id) => document.getElementById(id);
const find = (id) => chat.messages.findLast((message) => message.id === id);
const textOf = ({ content }) =>
  Array.isArray(content) ? content.map((part) => part.text ?? `[${part.type}]`).join("\n") : (content ?? "");
// Marks that reorder text could make a call look like another.
const plain = (text) => text.replace(/[\u202a-\u202e\u2066-\u2069]/g, (mark) => `\\u${mark.charCodeAt(0).toString(16)}`);

// An id too large for a JavaScript number must be shown, and sent back, digit for digit.
const parse = (text) =>
  JSON.parse(text, (_, value, context) => (Math.abs(value) > 2 ** 53 - 1 && typeof value === "number" && context ? JSON.rawJSON(context.source) : value));

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter(Boolean).map((child) => (typeof child === "string" ? plain(child) : child)));
  return element;
}

const button = (label, onclick, className = "") => make("button", { type: "button", onclick, className }, label);

// The protocol

function post(request, signal) {
  const body = JSON.stringify({ threadId: "page", runId: crypto.randomUUID(), messages: [], ...request });
  return fetch("agent", { method: "POST", headers: { "Content-Type": "application/json" }, body, signal });
}

async function* eventsOf(response) {
  if (!response.ok) throw new Error(await response.text());
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", read; !(read = await reader.read()).done; ) {
    const blocks = (rest + read.value).split("\n\n");
    rest = blocks.pop();
    for (const block of blocks) yield parse(block.slice("data: ".length));
  }
}

async function run(more = {}) {
  connection?.abort();
  const own = (connection = new AbortController());
  const messages = chat.messages.filter((message) => message.role !== "activity");
  const request = { runId: crypto.randomUUID(), messages, state: chat.state, ...more };
  Object.assign(chat, { interrupts: [], error: "", editing: null });
  decided.clear();
  stopped = false;
  draw(true);
  $("text").focus();
  let problem = "The connection was lost.";
  try {
    for await (const event of eventsOf(await post(request, own.signal))) {
      if (own.signal.aborted) return;
      if (event.type === "RUN_FINISHED" || event.type === "RUN_ERROR") problem = event.message ?? "";
      take(event);
      drawSoon();
    }
  } catch (error) {
    if (own.signal.aborted) return;
    if (!(error instanceof TypeError)) problem = error.message;
  }
  if (connection !== own) return;
  connection = null;
  chat.error = problem;
  draw();
}

function take(event) {
  const { messageId: id, toolCallId } = event;
  const begin = (role) => find(id) || chat.messages.push({ id, role, content: "" });
  switch (event.type) {
    case "MESSAGES_SNAPSHOT":
      return (chat.messages = event.messages);
    case "STATE_DELTA":
      return (chat.state = { planstream: event.delta[0].value });
    case "TEXT_MESSAGE_START":
      return begin("assistant");
    case "REASONING_MESSAGE_START":
      return begin("reasoning");
    case "TEXT_MESSAGE_CONTENT":
    case "REASONING_MESSAGE_CONTENT":
      return (find(id).content += event.delta);
    case "TOOL_CALL_START": {
      const call = { id: toolCallId, type: "function", function: { name: event.toolCallName, arguments: "" } };
      return chat.messages.push({ id: toolCallId, role: "assistant", toolCalls: [call] });
    }
    case "TOOL_CALL_ARGS":
      return (find(toolCallId).toolCalls[0].function.arguments += event.delta);
    case "TOOL_CALL_RESULT":
      return chat.messages.push({ id, role: "tool", toolCallId, content: event.content });
    case "ACTIVITY_SNAPSHOT":
      if (event.activityType === "progress") return chat.progress.set(event.content.toolCallId, event.content.text);
      return find(id) || chat.messages.push({ id, role: "activity", content: event.content });
    case "RUN_FINISHED":
      stopped = event.outcome?.type === "cancelled";
      return (chat.interrupts = event.outcome?.interrupts ?? []);
  }
}

// What the user does

function send(content, forwardedProps) {
  chat.messages.push({ id: crypto.randomUUID(), role: "user", content });
  run({ forwardedProps });
}

function redo(message, content = message.content) {
  chat.messages.splice(chat.messages.indexOf(message), Infinity, { ...message, content });
  run();
}

async function stop() {
  $("status").textContent = "Stopping";
  await post({ forwardedProps: { cancel: true } }).then((response) => response.text(), () => {});
}

function decide(interrupt, payload) {
  decided.set(interrupt.id, { interruptId: interrupt.id, status: "resolved", payload });
  if (decided.size === chat.interrupts.length) return run({ resume: [...decided.values()] });
  draw();
  $("asks").querySelector("textarea")?.focus();
}

function edit(message) {
  chat.editing = message?.id ?? null;
  draw();
  ($("log").querySelector("textarea") ?? $("text")).focus();
}

function submitOnEnter(event) {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  event.target.form.requestSubmit();
}

// Drawing. A part is [key, what it depends on, how to make it], and is made again only when that changes.

const drawn = new WeakMap();

function place(parent, parts) {
  const old = new Map([...parent.children].map((element) => [drawn.get(element).key, element]));
  const elements = parts.map(([key, data, build]) => {
    const [before, sign] = [old.get(key), JSON.stringify(data)];
    if (before && drawn.get(before).sign === sign) return before;
    const element = build();
    if (before?.open) element.open = true;
    drawn.set(element, { key, sign });
    if (before) {
      const hadFocus = before.contains(document.activeElement);
      before.replaceWith(element);
      if (hadFocus) element.querySelector("summary, button")?.focus();
    }
    return element;
  });
  const wanted = new Set(elements);
  for (const element of [...parent.children]) if (!wanted.has(element)) element.remove();
  elements.forEach((element, at) => parent.children[at] === element || parent.insertBefore(element, parent.children[at] ?? null));
}

function userView(message) {
  if (chat.editing !== message.id) {
    const links = make("div", { className: "links" }, button("Edit", () => edit(find(message.id))));
    return make("div", { className: "user" }, make("p", {}, textOf(message)), links);
  }
  const box = make("textarea", { value: textOf(message), ariaLabel: "Edited message", onkeydown: submitOnEnter });
  const row = make("div", { className: "row" }, button("Cancel", () => edit(null)), make("button", { className: "primary" }, "Save"));
  const onsubmit = (event) => {
    event.preventDefault();
    if (box.value.trim()) redo(find(message.id), box.value);
  };
  return make("div", { className: "user" }, make("form", { onsubmit }, box, row));
}

function callView({ name, arguments: args }, result, state, progress) {
  const note = make("i", {}, state === "running" ? (progress ?? state) : state);
  const summary = make("summary", {}, make("b", {}, name), make("span", {}, args), note);
  return make("details", { className: `call ${state}` }, summary, make("pre", {}, args), result && make("pre", {}, `→ ${result}`));
}

// A file is only ever saved or drawn as a picture, so that no page or script in one runs.
function fileView({ name, url }) {
  const picture = url.startsWith("data:image/") && make("img", { src: url, alt: name });
  const href = url.replace(/^data:[^,]*/, "data:application/octet-stream;base64");
  return make("div", { className: "file" }, picture, make("a", { href, download: name }, name));
}

function linksView(part, asked) {
  const href = `trace?${new URLSearchParams({ of: part })}`;
  const trace = part && make("a", { href, target: "_blank", rel: "noopener" }, "Trace");
  return make("div", { className: "links" }, asked && button("Regenerate", () => redo(find(asked))), trace);
}

function logParts() {
  const results = new Map(chat.messages.filter(({ role }) => role === "tool").map((each) => [each.toolCallId, each.content]));
  const lastAsked = chat.messages.findLast(({ role }) => role === "user");
  const parts = [];
  let asked, part;
  const endReply = (id = asked?.id, of = part) => id && parts.push([`links ${id}`, of ?? "", () => linksView(of, id)]);
  for (const message of chat.messages) {
    const { id, role, content } = message;
    if (role === "user") {
      endReply();
      [asked, part] = [message, undefined];
      parts.push([id, [content, chat.editing === id], () => userView(message)]);
    } else if (role === "activity" && content.url) {
      parts.push([id, 0, () => fileView(content)]);
    } else if (role === "activity") {
      parts.push([id, 0, () => make("div", { className: "handoff" }, `Passed on to ${content.agent}`, linksView(id))]);
    } else if (role === "reasoning") {
      parts.push([id, content, () => make("details", {}, make("summary", {}, "Reasoning"), make("p", {}, content))]);
    } else if (message.toolCalls) {
      const [result, progress, call] = [results.get(id), chat.progress.get(id), message.toolCalls[0].function];
      const isAsking = chat.interrupts.some(({ toolCallId }) => toolCallId === id);
      const unended = isAsking ? "waiting" : connection && asked === lastAsked ? "running" : "stopped";
      const state = result === undefined ? unended : /^Error: \w+$/.test(result) ? "failed" : "done";
      parts.push([id, [call, result, state, progress], () => callView(call, result, state, progress)]);
    } else if (role === "assistant") {
      parts.push([id, content, () => make("p", { className: "words" }, content)]);
    }
    if (role === "assistant") part = id;
  }
  if (!connection && !chat.error) endReply();
  return parts;
}

function askView(interrupt) {
  const { kind, tool, args } = interrupt.metadata;
  const shown = plain(JSON.stringify(args, null, 2));
  const [edited, reply, alert] = [make("textarea", { value: shown }), make("textarea", { rows: 1 }), make("p", { role: "alert" })];
  const answer = (label, payload, className) => button(label, () => {
    try {
      decide(interrupt, payload());
    } catch (error) {
      alert.textContent = error.message;
    }
  }, className);
  const approval = () => (edited.value === shown ? { approved: true } : { approved: true, editedArgs: argumentsIn(edited.value) });
  const refusal = () => ({ approved: false, reason: reply.value || null });
  const result = () => ({ result: reply.value.startsWith("=") ? parse(reply.value.slice(1)) : reply.value });
  const asResult = "Its result, as text, or as = and JSON";
  const [title, label, ...buttons] = {
    external: [`${tool} waits for a result`, asResult, answer("Send result", result, "primary"), answer("It failed", refusal)],
    doubt: [`Did ${tool} take effect?`, asResult, answer("It did", result), answer("Call it again", approval), answer("Let it fail", refusal)],
  }[kind] ?? [`Approve ${tool}?`, "A reason, if you deny it", answer("Approve", approval, "primary"), answer("Deny", refusal)];
  const isEditable = kind !== "external" && kind !== "doubt";
  return make("section", { className: "card", ariaLabel: title },
    make("h2", {}, title), make("p", {}, interrupt.message),
    isEditable ? make("label", {}, "Arguments, which you may edit", edited) : make("pre", {}, shown),
    make("label", {}, label, reply), alert, make("div", { className: "row" }, ...buttons));
}

function argumentsIn(text) {
  const args = parse(text);
  if (args?.constructor !== Object) throw new Error("The arguments must be a JSON object.");
  return args;
}

function askParts() {
  const offer = !connection && !chat.error && chat.state.planstream?.offer;
  const card = (kind, ...children) => make("section", { className: `card ${kind}` }, ...children);
  const row = (...buttons) => make("div", { className: "row" }, ...buttons);
  return [
    ...chat.interrupts.filter(({ id }) => !decided.has(id)).map((each) => [each.id, each, () => askView(each)]),
    offer && ["offer", offer, () =>
      card("offer", make("pre", {}, offer.plan), row(button("Yes, do it", () => send("Yes.", { accept: offer.id }), "primary")))],
    chat.error && ["error", chat.error, () =>
      card("error", make("p", { role: "alert" }, chat.error), row(button("Try again", () => run()), button("Reload", () => location.reload())))],
  ].filter(Boolean);
}

function draw(toEnd = false) {
  const scroller = $("scroller");
  toEnd ||= scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 60;
  place($("log"), logParts());
  place($("asks"), askParts());
  $("log").ariaBusy = Boolean(connection);
  $("agent").textContent = chat.state.planstream?.agent ?? "";
  $("status").textContent = connection ? "Working" : chat.interrupts.length ? "Waiting for you" : stopped ? "Stopped" : "Ready";
  [$("send").hidden, $("stop").hidden] = [Boolean(connection), !connection];
  if (toEnd) scroller.scrollTop = scroller.scrollHeight;
}

let frame = 0;
function drawSoon() {
  cancelAnimationFrame(frame);
  frame = requestAnimationFrame(() => draw());
}

$("composer").onsubmit = (event) => {
  event.preventDefault();
  const content = $("text").value.trim();
  if (!content || connection) return;
  $("text").value = "";
  send(content);
};
$("text").onkeydown = (event) => {
  if (event.key !== "ArrowUp" || event.target.value) return submitOnEnter(event);
  event.preventDefault();
  edit(chat.messages.findLast(({ role }) => role === "user"));
};
$("stop").onclick = stop;
document.onkeydown = ({ key }) => {
  if (key !== "Escape") return;
  if (chat.editing) edit(null);
  else if (connection) stop();
};
run(); // with no messages, which asks for the chat and attaches to whatever is going on
