// Keeps a page up to date. Every page and button also works without this.
//
// The page is fetched again, and only what differs in `main` is changed, so focus, selection,
// scrolling and open details stay. Elements with an id keep their identity when rows come and go.
// Those with `data-keep` are left alone. A form with `data-confirm` asks first.

const INTERVAL = 1500;
const TIMEOUT = 8000;

const main = document.querySelector("main");
const [toggle, stale, refused] = ["live", "stale", "refused"].map((id) => document.getElementById(id));
const mode = toggle ? main.dataset.refresh : "";

let paused = false;
let changing = false;
let timer;
let request;
let readAt = new Date();
let pointedAt = -Infinity;

function isSelected(node) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.containsNode(node, true);
}

function isInUse(node) {
  return node.contains(document.activeElement) || isSelected(node);
}

function update(node, fresh) {
  if (node.nodeType !== Node.ELEMENT_NODE) {
    if (node.data !== fresh.data && !isSelected(node)) node.data = fresh.data;
    return;
  }
  if (node.hasAttribute("data-keep") || node.isEqualNode(fresh)) return;
  for (const name of new Set([...node.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === node.getAttribute(name)) continue;
    if (value === null) node.removeAttribute(name);
    else node.setAttribute(name, value);
  }
  updateChildren(node, fresh);
}

function updateChildren(parent, fresh) {
  // Not `node.id`, which on a form is its field of that name.
  const key = (node) => `${node.nodeName}#${node.getAttribute?.("id") ?? ""}`;
  const spare = Map.groupBy(parent.childNodes, key);
  const pairs = [...fresh.childNodes].map((child) => [spare.get(key(child))?.shift(), child]);

  // Rows keep their places while one that would go is in use, or the pointer moves over them.
  const gone = [...spare.values()].flat();
  const isRow = (node) => node.nodeName === "TR" || node.nodeName === "LI";
  const aiming = parent.matches("tbody:hover") && performance.now() - pointedAt < INTERVAL;
  if (aiming || gone.some((node) => isSelected(node) || (isRow(node) && isInUse(node)))) {
    for (const [node, child] of pairs) if (node) update(node, child);
    return;
  }
  for (const node of gone) node.remove();

  let next = parent.firstChild;
  for (const [node, child] of pairs) {
    // Moving a node would take its focus, so the ones before it move instead.
    if (node && (node === next || isInUse(node))) next = node.nextSibling;
    else parent.insertBefore(node ?? child, next);
    if (node) update(node, child);
  }
}

async function load(url, options) {
  const response = await fetch(url, options);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const problem = response.ok ? "" : page.getElementById("problem")?.textContent;
  return { response, page, problem: problem ?? `The answer was ${response.status}.` };
}

function say(notice, text) {
  // A screen reader would repeat text that is set again.
  if (notice.textContent !== text) notice.textContent = text;
}

function showState(trouble) {
  const state = paused ? "Paused" : trouble ? "Stale" : "Live";
  toggle.textContent = toggle.dataset.state = state;
  const note = `This page is stale: it was read at ${readAt.toLocaleTimeString()}. ${trouble}`;
  say(stale, trouble && mode === "update" ? note : "");
}

function show(page) {
  document.title = page.title;
  updateChildren(main, page.querySelector("main"));
  readAt = new Date();
  showState("");
}

function schedule(delay) {
  clearTimeout(timer);
  request?.abort();
  if (mode && !paused && !changing && !document.hidden) timer = setTimeout(refresh, delay);
}

async function refresh() {
  const mine = (request = new AbortController());
  const start = performance.now();
  try {
    const signal = AbortSignal.any([mine.signal, AbortSignal.timeout(TIMEOUT)]);
    const { response, page, problem } = await load(location.href, { signal });
    if (response.status === 401 || (mode === "reload" && response.status < 500)) {
      return location.reload();
    }
    if (response.ok) show(page);
    else showState(problem);
  } catch {
    if (mine.signal.aborted) return;
    showState("The dashboard is not answering.");
  }
  // A page that is costly to read is read less often.
  schedule(Math.max(INTERVAL, performance.now() - start));
}

async function change(form, button) {
  changing = true;
  schedule();
  say(refused, "");
  try {
    const body = new URLSearchParams(new FormData(form, button));
    const options = { method: "POST", body, signal: AbortSignal.timeout(2 * TIMEOUT) };
    const { response, page, problem } = await load(form.getAttribute("action"), options);
    const landed = new URL(response.url);
    if (!response.ok) say(refused, problem);
    else if (landed.pathname !== location.pathname) location.assign(landed);
    else if (landed.search === location.search) show(page);
  } catch {
    say(refused, "The dashboard did not answer. Look whether the change took effect.");
  }
  changing = false;
  schedule(0);
}

main.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.method !== "post" || !mode) return;
  event.preventDefault();
  const question = form.dataset.confirm;
  if (!changing && (!question || confirm(question))) change(form, event.submitter);
});

if (mode) {
  toggle.hidden = false;
  toggle.addEventListener("click", () => {
    paused = !paused;
    showState("");
    schedule(0);
  });
  document.addEventListener("click", (event) => event.target === refused || say(refused, ""));
  main.addEventListener("pointermove", () => (pointedAt = performance.now()));
  document.addEventListener("visibilitychange", () => schedule(0));
  showState(mode === "reload" ? "down" : "");
  schedule(INTERVAL);
}
