// Talks with examples/service.py at a URL, and prints what the official client made of it.
import { HttpAgent } from "@ag-ui/client";

const connect = () => new HttpAgent({ url: process.argv[2], threadId: "t", headers: { Authorization: "Bearer ann" } });
const agent = connect();
const say = (content) => agent.addMessage({ id: crypto.randomUUID(), role: "user", content });
const seen = { deltas: 0 };
agent.subscribe({
  onTextMessageContentEvent: () => void seen.deltas++,
  onRunFinishedEvent: ({ event }) => void (seen.asked = event.outcome?.interrupts ?? seen.asked),
});

say("Where is my order?");
await agent.runAgent({ context: [{ description: "page", value: "/orders" }] });
seen.first = agent.messages;
agent.setMessages(agent.messages.slice(0, 1)); // regenerate
await agent.runAgent();
say("Yes, do it");
await agent.runAgent({ forwardedProps: { accept: agent.state.planstream.offer.id } });
say("I want a refund");
await agent.runAgent();
await agent.runAgent({
  resume: seen.asked.map(({ id }) => ({ interruptId: id, status: "resolved", payload: { approved: true } })),
});

const reloaded = connect();
await reloaded.runAgent();
console.log(JSON.stringify({ ...seen, messages: agent.messages, state: agent.state, reloaded: reloaded.messages }));
