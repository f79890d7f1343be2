"use strict";
// Puts decisions and notes into words. It is put in one script with page.js, whose helpers it uses.

const ASKED = {
  approval: "its tool needs approval", untrusted: "it depends on an untrusted result",
  doubt: "it was in doubt, and may have taken effect", external: "its tool is external",
};
const DECIDERS = { callback: "By the approve callback", stored: "By a decision given on resuming" };

const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);
const isEarly = (node) => node.started !== null && node.started < trace.sent_at;

function verdictOf({ verdict, asked, reason, before = {}, after = {} }) {
  const names = Object.keys(after), change = (name) => `from ${JSON.stringify(before[name] ?? null)} to ${JSON.stringify(after[name])}`;
  if (verdict === "edited") return `edited ${names.map((name) => `${change(name)} (${name})`).join(", ")}`;
  if (verdict === "done") return asked === "external" ? "given its result" : "settled as done";
  if (verdict === "approved" && asked === "doubt") return "approved to be made again";
  return reason ? `${verdict}: ${reason}` : verdict;
}

const shadeOf = ({ verdict }) => ["approved", "denied", "edited", "done"].includes(verdict) ? verdict : "";
const tagOf = (decision) => element("span", { class: `tag ${shadeOf(decision)}` }, brief(verdictOf(decision)));

function decisionOf(decision, call) {
  const why = [DECIDERS[decision.by], ASKED[decision.asked] && `asked because ${ASKED[decision.asked]}`].filter(Boolean).join(", ");
  return element("p", { class: `decided ${shadeOf(decision)}` },
    call && `${call}: `, element("b", {}, verdictOf(decision)), element("br", {}), element("span", { class: "soft" }, why));
}

const noteOf = ({ kind, text }) => text ? block(capital(kind), text) : [element("h3", {}, capital(kind))];
