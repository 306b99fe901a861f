// Keeps the approvals page up to date. Every page works without it.
// A card is never moved, resized or replaced under a reader: new ones go at the end, and a
// decided one stays where it is until the reader clears it.
"use strict";

const POLL_MS = 2000;
const queue = document.getElementById("queue");
const byId = (id) => document.getElementById(id);
const cards = () => [...queue.children];
const waiting = () => cards().filter((card) => !card.classList.contains("settled"));
const title = document.title;
let turn = Promise.resolve();

// Requests take turns, so that an older answer cannot overwrite a newer one.
function inTurn(work) {
  turn = turn.then(work, work);
  return turn;
}

async function load(url, options) {
  const response = await fetch(url, { ...options, signal: AbortSignal.timeout(30000) });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  return { page, status: response.status };
}

function showState(card, state) {
  const settled = state.dataset.status !== "pending";
  const shown = card.querySelector(".state");
  if (!shown.isEqualNode(state)) shown.replaceWith(state);
  card.classList.toggle("settled", settled);
  for (const button of card.querySelectorAll("button")) {
    button.disabled = settled || ("approve" in button.dataset && "mine" in state.dataset);
  }
  byId("clear").classList.toggle("unseen", waiting().length === cards().length);
}

function say(text, tone) {
  if (byId("live").textContent !== text) byId("live").textContent = text;
  byId("live").className = `live ${tone}`;
}

async function refresh() {
  const url = new URL(queue.dataset.news, location);
  url.searchParams.set("shown", waiting().map((card) => card.dataset.approval).join(" "));
  const { page, status } = await load(url).catch(() => ({}));
  if (status === 401) return say("Signed out. Reload to sign in.", "denied");
  const states = page?.getElementById("states");
  if (!states) return say("Out of date. Trying to reconnect…", "denied");

  const known = new Map(cards().map((card) => [card.dataset.approval, card]));
  for (const state of [...states.children]) showState(known.get(state.dataset.stateOf), state);
  for (const card of page.querySelectorAll("[data-approval]")) {
    const earlier = known.get(card.dataset.approval);
    if (earlier) showState(earlier, card.querySelector(".state"));
    else queue.append(card);
  }
  const [ids, more] = [waiting().map((card) => card.dataset.approval), "more" in states.dataset];
  byId("more").classList.toggle("unseen", !more);
  if (more) byId("more").search = `after=${ids.sort().at(-1)}`;
  const count = `${ids.length}${more ? "+" : ""}`;
  say(`Live · ${count} waiting`, "ok");
  document.title = ids.length ? `(${count}) ${title}` : title;
}

async function decide(form, action) {
  const body = new URLSearchParams(new FormData(form));
  const { page } = await load(action, { method: "POST", body }).catch(() => ({}));
  const state = page?.querySelector(".state");
  if (state) showState(form.closest("[data-approval]"), state);
  byId("problem").textContent =
    page?.getElementById("problem")?.textContent ?? "No answer came. See whether it still waits.";
  byId("problem").hidden = Boolean(state);
  await refresh();
}

async function poll() {
  await inTurn(refresh).finally(() => setTimeout(poll, POLL_MS));
}

if (queue) {
  queue.addEventListener("submit", (event) => {
    event.preventDefault();
    const form = event.target;
    const action = event.submitter.getAttribute("formaction") ?? form.action;
    if (form.ariaBusy) return;
    form.ariaBusy = "true";
    inTurn(() => decide(form, action)).finally(() => (form.ariaBusy = null));
  });
  byId("clear").addEventListener("click", () => {
    for (const card of queue.querySelectorAll(".settled")) card.remove();
    byId("clear").classList.add("unseen");
  });
  byId("problem").addEventListener("click", () => (byId("problem").hidden = true));
  poll();
}
