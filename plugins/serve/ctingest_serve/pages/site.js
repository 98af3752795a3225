"use strict";

const byId = (id) => document.getElementById(id);

function moveFocus(step) {
  const results = [...document.querySelectorAll("[data-result]")];
  results[Math.max(results.indexOf(document.activeElement) + step, 0)]?.focus();
}

const shortcuts = {
  "/": () => {
    const box = document.querySelector("[name=q]");
    return box ? (box.focus(), box.select()) : location.assign("/");
  },
  j: () => moveFocus(1),
  k: () => moveFocus(-1),
  p: () => byId("pause")?.click(),
};

document.addEventListener("keydown", (event) => {
  if (event.target.matches("input:not([type=checkbox]), select")) {
    if (event.key === "Escape") {
      event.preventDefault();
      event.target.blur();
    }
  } else if (shortcuts[event.key] && !(event.ctrlKey || event.metaKey || event.altKey)) {
    event.preventDefault();
    shortcuts[event.key]();
  }
});

for (const form of document.querySelectorAll("form[role=search]")) {
  // So that the address to share has only what was filled in.
  form.addEventListener("formdata", ({ formData }) => {
    for (const [name, value] of [...formData]) if (!value) formData.delete(name);
  });
  for (const box of form.querySelectorAll("[type=checkbox]")) {
    box.addEventListener("change", () => (form.q.value || byId("feed")) && form.requestSubmit());
  }
}

function announceSlowSearches(notice) {
  let timer;
  const start = () => (timer = setTimeout(() => (notice.hidden = false), 1000));
  document.querySelector("form[role=search]").addEventListener("submit", start);
  for (const link of document.querySelectorAll("main a[href^='/?']")) {
    link.addEventListener("click", (event) => event.ctrlKey || event.metaKey || start());
  }
  addEventListener("pagehide", () => {
    clearTimeout(timer);
    notice.hidden = true;
  });
}

// As on the server, a character that is invisible or reorders the text is shown as its escape.
const visible = (text) =>
  String(text ?? "").replace(/\p{C}/gu, (c) => `\\u${c.codePointAt(0).toString(16).padStart(4, "0")}`);

function utc(seconds) {
  const time = new Date(seconds * 1000);
  return seconds && !isNaN(time) ? time.toISOString().slice(0, 19).replace("T", " ") : "";
}

function rowOf({ leaf_cert: leaf, source, ...entry }) {
  const row = byId("row").content.firstElementChild.cloneNode(true);
  const [subject, issuer, logged, expires, place] = row.cells;
  const [first, ...others] = leaf.all_domains;
  const { O: organization, CN: commonName } = leaf.issuer;
  const isPrecertificate = entry.update_type === "PrecertLogEntry";
  const fill = (element, text) => (element.textContent = visible(text));
  const more = others.length > 3 ? [`+${others.length - 3} more`] : [];
  subject.querySelector("a").href =
    `/cert?${new URLSearchParams({ log: source.url, index: entry.cert_index })}`;
  subject.querySelector(".tag").classList.toggle("final", !isPrecertificate);
  fill(subject.querySelector(".tag"), entry.update_type && (isPrecertificate ? "precert" : "cert"));
  fill(subject.querySelector("bdi"), first ?? "(no name)");
  fill(subject.querySelector(".others"), [...others.slice(0, 3), ...more].join(" "));
  const hasBoth = organization && commonName && !commonName.includes(organization);
  fill(issuer.firstChild, hasBoth ? `${organization} (${commonName})` : (commonName ?? organization));
  fill(logged, utc(entry.submission_timestamp));
  fill(expires, utc(leaf.not_after).slice(0, 10));
  fill(place.firstChild, source.name);
  fill(place.lastChild, `#${entry.cert_index}`);
  return row;
}

// Calls `onEvent` for each server-sent event, and throws why the stream has ended. An EventSource
// would not tell an expired cursor from a proxy's error.
async function readEvents(url, signal, onEvent) {
  const reply = await fetch(url, { signal });
  if (!reply.ok) throw { ...(await reply.json().catch(() => null)), status: reply.status };
  const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", part; !(part = await reader.read()).done; ) {
    const blocks = (rest + part.value).split("\n\n");
    rest = blocks.pop();
    for (const block of blocks) {
      const event = Object.fromEntries(block.split("\n").map((line) => line.split(/: (.*)/s)));
      if (event.event === "error") throw JSON.parse(event.data);
      if (event.data) onEvent(event);
    }
  }
  throw new Error("the stream has ended");
}

async function followFeed(table) {
  const MOST_ROWS = 100;
  const RETRY_MILLISECONDS = 1000;
  const [body] = table.tBodies;
  const number = (count) => count.toLocaleString("en");
  let stream = null;
  let cursor = null;
  let unshown = [];
  let received = 0;

  function setState(name, text, action) {
    byId("state").className = name;
    // A screen reader would read the same text again.
    if (byId("state").textContent !== text) byId("state").textContent = text;
    byId("pause").textContent = action;
  }

  function showNotice(id, text) {
    byId(id).querySelector("span").textContent = text;
    byId(id).hidden = false;
  }

  function show() {
    if (!unshown.length) return;
    body.prepend(...unshown.slice(-MOST_ROWS).reverse().map((text) => rowOf(JSON.parse(text).data)));
    [...body.rows].slice(MOST_ROWS).forEach((row) => row.remove());
    unshown = [];
    [table.hidden, byId("waiting").hidden] = [false, true];
    byId("received").textContent = received ? `${number(received)} received` : "";
    if (received > MOST_ROWS) {
      const others = number(received - MOST_ROWS);
      showNotice("undrawn", `Only the newest ${MOST_ROWS} entries are shown, and not the ${others} before.`);
    }
  }

  function disconnect(name, text) {
    stream.abort();
    stream = null;
    show();
    setState(name, text, "Resume");
  }

  function receive({ id, data }) {
    cursor = id;
    if (data.startsWith('{"message_type":"heartbeat"')) return setState("live", "Live", "Pause");
    received += 1;
    if (unshown.push(data) > 10 * MOST_ROWS) unshown = unshown.slice(-MOST_ROWS);
  }

  function fail({ status, error }) {
    if (status === 401) return disconnect("failed", "You are signed out. Sign in in another tab, and resume");
    // What follows the semicolon is advice for programs.
    const cause = error?.split("; ")[0];
    if (status === 410) {
      cursor = null;
      showNotice("missed", `Some entries are missing here, because ${cause ?? "the cursor has expired"}.`);
    }
    setState("failed", `The connection is lost, and is being retried${cause ? `: ${cause}` : ""}`, "Pause");
  }

  async function connect() {
    const { signal } = (stream = new AbortController());
    setState("", "Connecting", "Pause");
    while (!signal.aborted) {
      const url = new URL(table.dataset.stream, location.href);
      if (cursor) url.searchParams.set("cursor", cursor);
      await readEvents(url, signal, receive).catch((error) => signal.aborted || fail(error));
      await new Promise((resolve) => setTimeout(resolve, RETRY_MILLISECONDS));
    }
  }

  byId("pause").addEventListener("click", () =>
    stream ? disconnect("", "Paused. It resumes from here") : connect(),
  );
  setInterval(show, 250);
  if (table.dataset.latest) {
    const newest = fetch(table.dataset.latest).then((reply) => reply.json());
    const { messages = [] } = await newest.catch(() => ({}));
    [unshown, cursor] = [messages.map((each) => JSON.stringify(each)), messages.at(-1)?.cursor];
  }
  if (!stream) connect();
}

if (byId("slow")) announceSlowSearches(byId("slow"));
if (byId("feed")) followFeed(byId("feed"));
