// Has two messages and an approval with the agent at a URL, and prints what the official client made of them.
import { HttpAgent } from "@ag-ui/client";

const agent = new HttpAgent({ url: process.argv[2], threadId: "t" });
let deltas = 0;
let interrupts = [];
agent.subscribe({
  onTextMessageContentEvent: () => void deltas++,
  onRunFinishedEvent: ({ event }) => void (interrupts = event.outcome?.interrupts ?? []),
});

for (const content of ["What do a mug and a cap cost?", "Order them"]) {
  agent.addMessage({ id: crypto.randomUUID(), role: "user", content });
  await agent.runAgent();
}
const asked = interrupts;
await agent.runAgent({
  resume: asked.map(({ id }) => ({ interruptId: id, status: "resolved", payload: { approved: true } })),
});
console.log(JSON.stringify({ messages: agent.messages, asked, deltas }));
