// The server renders every screen, and escapes its text. This file fetches screens with the token,
// and acts on their data attributes:
//   data-post, data-body   send this JSON, with a form's fields added, to that route
//   data-confirm           ask this first
//   data-then              go on to the "next" sample, to the edit's "identity", or to "identities"
//   data-key               this key clicks the element, or moves to it if it is a field

const $ = (selector, inside = document) => inside.querySelector(selector);
const screen = $("#screen");
const QUEUE_PAGE = 300;

let queue = []; // The keys that are still to be reviewed, from one page of suggestions.
let skipped = new Set();
let latestView = 0;
let acting = false;
let toastTimer;
const undoable = [];

class Failure extends Error {
  constructor({ code, message }) {
    super(message);
    this.code = code;
  }
}

async function request(path, options = {}) {
  const headers = { ...options.headers, Authorization: `Bearer ${sessionStorage.token ?? ""}` };
  const response = await fetch(path, { ...options, headers }).catch(() => {
    throw new Failure({ code: "offline", message: "The server does not answer. Is it still running?" });
  });
  if (response.ok) return response;
  const body = await response.json().catch(() => ({ error: { message: response.statusText } }));
  throw new Failure(body.error);
}

const html = async (path, options) => (await request(path, options)).text();
const get = async (path) => (await request(path)).json();

async function post(path, body) {
  const headers = { "Content-Type": "application/json" };
  return (await request(path, { method: "POST", headers, body: JSON.stringify(body) })).json();
}

// Screens

function place() {
  const [name, query = ""] = location.hash.replace(/^#\/?/, "").split("?");
  return { name: name || "review", query };
}

function go(name, parameters = {}) {
  history.pushState(null, "", `#/${name}?${new URLSearchParams(parameters)}`);
  return show();
}

async function show(load = current) {
  const view = ++latestView;
  document.body.classList.add("busy");
  const outcome = await load().catch((failure) => failure);
  if (view !== latestView) return;
  document.body.classList.remove("busy");
  if (outcome instanceof Error) return showFailure(outcome);
  screen.innerHTML = outcome;
  const section = { identity: "identities", sample: "identities" }[place().name] ?? place().name;
  for (const link of document.querySelectorAll("nav a")) {
    link.toggleAttribute("aria-current", link.hash === `#/${section}`);
  }
  for (const time of screen.querySelectorAll("time")) {
    time.textContent = new Date(time.dateTime).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  }
  if ($("[data-poll]")) setTimeout(() => view === latestView && show(), 1000);
}

function showFailure(failure) {
  const signIn = failure.code === "unauthorized";
  screen.replaceChildren($(signIn ? "#sign-in" : "#failure").content.cloneNode(true));
  if (!signIn) $(".note", screen).textContent = failure.message;
  else if (sessionStorage.token) $(".note", screen).textContent = "That token was not accepted.";
}

function current() {
  const { name, query } = place();
  if (name === "review") return nextToReview();
  return html(`ui/${encodeURIComponent(name)}?${query}`);
}

async function nextToReview() {
  // The skipped samples are still unlabelled, so they fill the first pages.
  for (let offset = 0; !queue.length; offset += QUEUE_PAGE) {
    const page = await get(`v1/suggestions?offset=${offset}&limit=${QUEUE_PAGE}`);
    if (!page.length) return html("ui/review");
    queue = page.map(({ key }) => key).filter((key) => !skipped.has(key));
  }
  try {
    return await html(`ui/review?${new URLSearchParams({ key: queue[0] })}`);
  } catch (failure) {
    if (failure.code !== "not_found") throw failure;
    skipped.add(queue.shift());
    return nextToReview();
  }
}

function identify(file) {
  history.pushState(null, "", "#/identify");
  const format = new URLSearchParams({ format: file.name.split(".").pop() });
  return show(() => html(`ui/identify?${format}`, { method: "POST", body: file }));
}

// Edits

function toast(text, failed = false) {
  const box = $("#toast");
  $("span", box).textContent = text;
  $("button", box).hidden = failed || !undoable.length;
  box.classList.toggle("failed", failed);
  box.hidden = false;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (box.hidden = true), 8000);
}

function describe({ action, identity, previous, keys, undone }) {
  const samples = keys.length === 1 ? "1 sample" : `${keys.length} samples`;
  if (undone) return "Undone.";
  if (action === "rename") return `Renamed ${previous} to ${identity}.`;
  if (action === "merge") return `Merged ${previous} into ${identity}.`;
  if (action === "distinguish") return `Marked ${previous} and ${identity} as different.`;
  if (action === "reject") return `${identity} will not be suggested for it again.`;
  return identity === null ? `Took the name off ${samples}.` : `Named ${samples} ${identity}.`;
}

function confirmed(question) {
  const dialog = $("#confirm");
  $("p", dialog).textContent = question;
  dialog.returnValue = "no";
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "yes")));
}

// One action at a time, so that a key that is pressed twice cannot name a sample unseen.
async function act(action) {
  if (acting) return;
  acting = true;
  document.body.classList.add("busy");
  try {
    await action();
  } catch (failure) {
    toast(failure.message, true);
  } finally {
    acting = false;
    document.body.classList.remove("busy");
  }
}

async function edit(element) {
  const { post: route, body: fixed, confirm: question, then, done } = element.dataset;
  const body = JSON.parse(fixed);
  if (element.matches("form")) for (const [name, text] of new FormData(element)) body[name] = text.trim();
  const leftOut = [...element.querySelectorAll(":checked")].map((box) => JSON.parse(box.dataset.leaveOut));
  if (leftOut.length) Object.assign(body, { keys: body.keys.filter((key) => !leftOut.includes(key)), rejecting: leftOut });
  if (question && !(await confirmed(question))) return;

  const result = await post(route, body);
  if (result?.id && !result.undone) undoable.push(result.id);
  else undoable.length = 0;
  toast(done ?? (route === "v1/remove" ? "Removed." : result ? describe(result) : "Nothing changed."));

  if (then === "next") queue.shift();
  if (then === "identity" && result) return go(then, { name: result.identity });
  return then === "identities" ? go(then) : show();
}

async function undo() {
  if (!undoable.length) return toast("There is nothing here to undo. History lists every edit.");
  const undone = await post("v1/undo", { entry: undoable.pop() });
  toast(describe(undone));
  if (place().name === "review") queue = [...new Set([...undone.keys, ...queue])];
  const isRetired = undone.previous && undone.action !== "distinguish";
  return place().name === "identity" && isRetired ? go("identity", { name: undone.previous }) : show();
}

async function download(path) {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(await (await request(path)).blob());
  link.download = "catalogue.csv";
  link.click();
  URL.revokeObjectURL(link.href);
}

// Looking closely

function zoom(viewer, change) {
  const image = $("img", viewer);
  image.style.scale = Math.min(8, Math.max(1, change(Number(image.style.scale || 1))));
  viewer.style.cursor = image.style.scale > 1 ? "zoom-out" : "";
}

function pan({ target, clientX, clientY }) {
  const viewer = target.closest?.("[data-zoom]");
  if (!viewer) return;
  const { left, top } = viewer.getBoundingClientRect();
  $("img", viewer).style.transformOrigin = `${clientX - left}px ${clientY - top}px`;
}

// Events

const clicks = {
  "button[data-post]": (button) => act(() => edit(button)),
  "[data-undo]": () => act(undo),
  "[data-skip]": () => act(() => (skipped.add(queue.shift()), show())),
  "[data-restart]": () => ((skipped = new Set()), show()),
  "[data-reload]": () => show(),
  "[data-download]": (button) => act(() => download(button.dataset.download)),
  "[data-zoom]": (viewer) => zoom(viewer, (scale) => (scale > 1 ? 1 : 3)),
  "nav a": (link) => link.hash === location.hash && show(),
};

addEventListener("click", ({ target }) => {
  for (const [selector, handle] of Object.entries(clicks)) {
    if (target.closest(selector)) return handle(target.closest(selector));
  }
});

addEventListener("submit", (event) => {
  const form = event.target;
  if (form.method === "dialog") return;
  event.preventDefault();
  if ("search" in form.dataset) return go(form.dataset.search, new FormData(form));
  if (!("signIn" in form.dataset)) return act(() => edit(form));
  sessionStorage.token = form.token.value.trim();
  show();
});

addEventListener("keydown", (event) => {
  if (event.key === "Escape") return event.target.blur();
  if (event.ctrlKey || event.metaKey || event.altKey || event.repeat) return;
  if (event.target.matches("input:not([type=checkbox])") || $("dialog[open]")) return;
  const element = $(`[data-key="${CSS.escape(event.key.toLowerCase())}"]`);
  if (!element) return;
  event.preventDefault();
  element.matches("input") ? element.focus() : element.click();
});

addEventListener("input", async ({ target }) => {
  if (!target.list) return;
  const query = new URLSearchParams({ containing: target.value, limit: 12 });
  const found = await get(`v1/identities?${query}`).catch(() => []);
  target.list?.replaceChildren(...found.map(({ identity }) => new Option(identity)));
});

addEventListener("wheel", (event) => {
  const viewer = event.target.closest?.("[data-zoom]");
  if (!viewer) return;
  event.preventDefault();
  zoom(viewer, (scale) => scale * Math.exp(-event.deltaY / 400));
}, { passive: false });

addEventListener("pointermove", pan);
addEventListener("pointerdown", pan);
addEventListener("change", ({ target }) => target.files?.length && identify(target.files[0]));
addEventListener("dragover", (event) => event.preventDefault());
addEventListener("drop", (event) => {
  event.preventDefault();
  if (event.dataTransfer.files.length) identify(event.dataTransfer.files[0]);
});

function arrive() {
  if (location.hash.startsWith("#token=")) {
    sessionStorage.token = decodeURIComponent(location.hash.slice("#token=".length));
    history.replaceState(null, "", "#/review");
  }
  queue = [];
  scrollTo(0, 0);
  show();
}

addEventListener("hashchange", arrive);
arrive();
