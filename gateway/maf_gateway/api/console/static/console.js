// Keeps a page true, and its buttons still. Every page works without it.
// A card is never moved, resized or replaced under a reader: new ones go at the end, and a
// decided one stays where it is until the reader clears it.
"use strict";

const POLL_MS = 2000;
const PATIENCE_MS = 5000;
const MOST_FOLLOWED = 100;
const byId = (id) => document.getElementById(id);
const [main, queue, title] = [byId("main"), byId("queue"), document.title];
const tabs = new BroadcastChannel("console");
let polling = new AbortController();
let freshAt = new Date();
let submitting = 0;
let isSignedOut = false;
let toastTimer;

async function load(url, signal, options) {
  const response = await fetch(url, { ...options, signal });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (response.status === 401) signOut();
  return { page, ok: response.ok };
}

function update(page) {
  for (const card of queue ? page.querySelectorAll("[data-approval]") : []) {
    if (!queue.querySelector(`[data-approval="${card.dataset.approval}"]`)) {
      queue.append(card.cloneNode(true));
    }
  }
  for (const fresh of page.querySelectorAll("[data-live]")) {
    const shown = document.querySelector(`[data-live="${fresh.dataset.live}"]`);
    if (shown && !shown.isEqualNode(fresh)) shown.replaceWith(fresh.cloneNode(true));
  }
  for (const state of document.querySelectorAll(".state[data-may]")) {
    const [card, may] = [state.closest("article"), state.dataset.may.split(" ")];
    card.classList.toggle("settled", !may.includes("resolve") && state.dataset.status !== "pending");
    for (const button of card.querySelectorAll("[data-needs]")) {
      button.disabled = !may.includes(button.dataset.needs);
    }
  }
  byId("clear")?.classList.toggle("unseen", !queue.querySelector(".settled"));
  const total = Number(document.querySelector("[data-total]")?.dataset.total);
  document.title = total ? `(${total}) ${title}` : title;
  restoreReasons();
}

function showFreshness(isFresh) {
  if (isFresh) freshAt = new Date();
  const time = freshAt.toISOString().slice(11, 19);
  byId("stale").textContent = `This page is out of date. The gateway last answered at ${time} UTC.`;
  byId("stale").hidden = isFresh;
  if (!byId("pulse")) return;
  byId("pulse").textContent = isFresh ? "Live · " : "Out of date · ";
  byId("pulse").parentNode.className = `live ${isFresh ? "ok" : "denied"}`;
}

// A decision cancels the poll that is under way, whose answer would be older than its own.
async function refresh() {
  if (submitting || isSignedOut) return;
  polling.abort();
  const own = (polling = new AbortController());
  const url = new URL(main.dataset.poll, location);
  if (queue) {
    const open = [...queue.querySelectorAll("[data-approval]:has(.state:not([data-final]))")];
    const ids = open.slice(-MOST_FOLLOWED).map((card) => card.dataset.approval);
    url.searchParams.set("shown", ids.join(" "));
  }
  const signal = AbortSignal.any([own.signal, AbortSignal.timeout(PATIENCE_MS)]);
  const { page, ok } = await load(url, signal).catch(() => ({}));
  if (own.signal.aborted || isSignedOut) return;
  if (ok) update(page);
  showFreshness(Boolean(ok));
}

function say(text, tone) {
  Object.assign(byId("toast"), { textContent: text, className: `notice toast ${tone}`, hidden: false });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (byId("toast").hidden = true), tone === "plain" ? 8000 : 30000);
}

async function submitInPlace(form, button) {
  const action = button.getAttribute("formaction") ?? form.action;
  const request = { method: "POST", body: new URLSearchParams(new FormData(form, button)) };
  submitting += 1;
  polling.abort();
  const { page, ok } = await load(action, AbortSignal.timeout(4 * PATIENCE_MS), request).catch(() => ({}));
  submitting -= 1;
  form.ariaBusy = null;
  if (isSignedOut) return;
  if (ok) {
    forgetReason(form);
    update(page);
    say(page.querySelector(".state").dataset.says, "plain");
  } else {
    const problem = page?.getElementById("problem")?.textContent;
    say(problem ?? "No answer came, so this may or may not have been done. Load the page again.", "denied");
  }
  await refresh();
}

// A reason that is typed and not yet sent outlives a filter, a page or another form.
function restoreReasons() {
  for (const field of document.querySelectorAll("textarea")) {
    field.value ||= sessionStorage.getItem(field.id) ?? "";
  }
}

function forgetReason(form) {
  for (const field of form.querySelectorAll("textarea")) sessionStorage.removeItem(field.id);
}

function signOut() {
  if (isSignedOut) return;
  isSignedOut = true;
  sessionStorage.clear();
  const said = Object.assign(document.createElement("p"), { textContent: "Signed out. ", role: "status" });
  said.append(Object.assign(document.createElement("a"), { href: location.pathname + location.search, textContent: "Sign in" }));
  const gate = Object.assign(document.createElement("main"), { className: "gate empty" });
  gate.append(said);
  document.body.replaceChildren(gate);
  document.title = "Signed out · MAF gateway";
}

async function poll() {
  await refresh().finally(() => setTimeout(poll, POLL_MS));
}

if (main?.dataset.poll) {
  // The second click of a double click may land on another button, even on the next page.
  document.addEventListener("click", (event) => {
    if (event.detail > 1 && event.target.closest("button")) event.preventDefault();
  }, true);
  document.addEventListener("submit", (event) => {
    const form = event.target;
    if (!("inPlace" in form.dataset)) return forgetReason(form);
    event.preventDefault();
    if (form.ariaBusy) return;
    form.ariaBusy = "true";
    submitInPlace(form, event.submitter);
  });
  document.addEventListener("input", ({ target }) => {
    if (target.matches("textarea")) sessionStorage.setItem(target.id, target.value);
  });
  byId("clear")?.addEventListener("click", () => {
    for (const card of queue.querySelectorAll(".settled")) card.remove();
    byId("clear").classList.add("unseen");
  });
  tabs.addEventListener("message", refresh);
  restoreReasons();
  poll();
} else if (byId("token")) {
  // This tab has no session, so each other tab looks at once whether it still has one.
  sessionStorage.clear();
  tabs.postMessage("signed out");
}
