// The live page. It uses a websocket, because a browser makes only six HTTP connections to a
// server, and a stream of events in each of six tabs would leave none for any other page.

const MOST_ROWS = 100;
const MOST_IDENTITIES = 20_000;
const RETRY_MILLISECONDS = 1000;
// A server that has nothing to send sends a heartbeat well within this time.
const SILENCE_MILLISECONDS = 25_000;

// As on the server, a character that is invisible or reorders the text is shown as its escape.
const visible = (text) =>
  String(text ?? "").replace(/\p{C}/gu, (c) => `\\u${c.codePointAt(0).toString(16).padStart(4, "0")}`);

function utc(seconds) {
  const time = new Date(seconds * 1000);
  return seconds && !isNaN(time) ? time.toISOString().slice(0, 19).replace("T", " ") : "";
}

// What a row shows of a message.
function summaryOf({ data: { leaf_cert: leaf, source, ...entry } }) {
  const [first, ...others] = leaf.all_domains;
  const { O: organization, CN: commonName } = leaf.issuer;
  const hasBoth = organization && commonName && !commonName.includes(organization);
  const more = others.length > 3 ? [`+${others.length - 3} more`] : [];
  return {
    address: `/cert?${new URLSearchParams({ log: source.url, index: entry.cert_index })}`,
    name: first ?? "(no name)",
    kind: entry.update_type && (entry.update_type === "PrecertLogEntry" ? "precert" : "cert"),
    others: [...others.slice(0, 3), ...more].join(" "),
    issuer: hasBoth ? `${organization} (${commonName})` : (commonName ?? organization),
    logged: utc(entry.submission_timestamp),
    expires: utc(leaf.not_after).slice(0, 10),
    log: source.name,
    index: `#${entry.cert_index}`,
  };
}

function rowOf(summary) {
  const row = byId("row").content.firstElementChild.cloneNode(true);
  for (const part of row.querySelectorAll("[data-shows]")) {
    part.textContent = visible(summary[part.dataset.shows]);
  }
  row.querySelector("a").href = summary.address;
  row.querySelector(".tag").classList.toggle("final", summary.kind === "cert");
  return row;
}

// What the page had when it was left, if the visitor has come back to it or has signed in again.
function savedFeed(key) {
  const isReturn = performance.getEntriesByType("navigation")[0]?.type === "back_forward";
  try {
    const saved = JSON.parse(sessionStorage.getItem(key));
    return saved && (isReturn || saved.isSignedOut) ? { ...saved, isSignedOut: false } : {};
  } catch {
    return {}; // The browser allows no storage.
  }
}

function saveFeed(key, feed) {
  try {
    // Only a few lists fit, so the others make room if there are many.
    if (sessionStorage.length > 4) sessionStorage.clear();
    sessionStorage.setItem(key, JSON.stringify(feed));
  } catch {
    // The page then starts afresh.
  }
}

// A browser does not say why a websocket was refused, so this asks for the same feed over HTTP.
async function refusalOf(query) {
  const request = new AbortController();
  setTimeout(() => request.abort(), SILENCE_MILLISECONDS);
  try {
    const reply = await fetch(`/sse?${query}`, { signal: request.signal });
    if (reply.ok) return { error: "a proxy may be blocking websockets" };
    return { ...(await reply.json().catch(() => null)), status: reply.status };
  } catch {
    return {};
  } finally {
    request.abort();
  }
}

async function followFeed(table) {
  const [body] = table.tBodies;
  const { filter, latest } = table.dataset;
  const number = (count) => count.toLocaleString("en");
  const feed = { rows: [], identities: [], cursor: null, received: 0, ...savedFeed(filter) };
  const identities = new Set(feed.identities);
  let unshown = [];
  let socket = null;
  let timer = null;

  function setState(name, text) {
    byId("state").className = name;
    // A screen reader would read the same text again.
    if (byId("state").textContent !== text) byId("state").textContent = text;
    byId("pause").textContent = feed.isPaused || feed.isSignedOut ? "Resume" : "Pause";
    byId("signed-out").hidden = !feed.isSignedOut;
    byId("missed").hidden = !feed.hasMissed;
  }

  function draw(summaries) {
    if (!summaries.length) return;
    body.prepend(...summaries.map(rowOf).reverse());
    [...body.rows].slice(MOST_ROWS).forEach((row) => row.remove());
    [table.hidden, byId("waiting").hidden] = [false, true];
    byId("received").textContent = feed.received ? `${number(feed.received)} received` : "";
    byId("undrawn").hidden = feed.received <= MOST_ROWS;
    byId("undrawn").firstChild.textContent =
      `Only the newest ${MOST_ROWS} entries are shown, and not the ${number(feed.received - MOST_ROWS)} before.`;
  }

  function show() {
    const summaries = unshown.splice(0).slice(-MOST_ROWS).map(summaryOf);
    feed.rows = [...feed.rows, ...summaries].slice(-MOST_ROWS);
    draw(summaries);
    for (const oldest of identities) {
      if (identities.size <= MOST_IDENTITIES) break;
      identities.delete(oldest);
    }
  }

  function receive(message) {
    feed.cursor = message.cursor;
    if (message.message_type === "heartbeat") return setState("live", "Live");
    // The server leaves out only what it has sent on this connection.
    if (identities.has(message.identity)) return;
    if (message.identity) identities.add(message.identity);
    feed.received += 1;
    if (unshown.push(message) > 10 * MOST_ROWS) show();
  }

  function after(milliseconds, action) {
    clearTimeout(timer);
    timer = setTimeout(action, milliseconds);
  }

  function disconnect() {
    clearTimeout(timer);
    if (socket) socket.onclose = socket.onmessage = null;
    socket?.close();
    socket = null;
    show();
  }

  function fail({ status, error }) {
    disconnect();
    if (status === 401) {
      feed.isSignedOut = true;
      return setState("failed", "You are signed out");
    }
    if (status === 410) Object.assign(feed, { cursor: null, hasMissed: true });
    // What follows the semicolon is advice for programs, and a 410 has a notice of its own.
    const cause = status !== 410 && error?.split("; ")[0];
    setState("failed", `The connection is lost, and is being retried${cause ? `: ${cause}` : ""}`);
    after(RETRY_MILLISECONDS, connect);
  }

  function connect() {
    const query = new URLSearchParams(filter);
    if (feed.cursor) query.set("cursor", feed.cursor);
    const own = (socket = new WebSocket(`${location.origin.replace("http", "ws")}/?${query}`));
    const watch = () => after(SILENCE_MILLISECONDS, () => fail({ error: "the server is silent" }));
    let hasOpened = false;
    watch();
    own.onopen = () => (hasOpened = true);
    own.onmessage = ({ data }) => {
      watch();
      receive(JSON.parse(data));
    };
    own.onclose = async ({ code, reason }) => {
      if (hasOpened) return fail({ status: code - 4000, error: reason });
      const refusal = await refusalOf(query);
      if (socket === own) fail(refusal);
    };
  }

  function start() {
    disconnect();
    if (feed.isPaused) return setState("", "Paused. It resumes from here");
    setState("", "Connecting");
    connect();
  }

  draw(feed.rows);
  if (latest && !feed.cursor) {
    const newest = fetch(latest, { signal: AbortSignal.timeout(SILENCE_MILLISECONDS) });
    const { messages = [] } = await newest.then((reply) => reply.json()).catch(() => ({}));
    [unshown, feed.cursor] = [messages, messages.at(-1)?.cursor];
  }
  byId("pause").addEventListener("click", () => {
    Object.assign(feed, { isPaused: !(feed.isPaused || feed.isSignedOut), isSignedOut: false });
    start();
  });
  addEventListener("pagehide", () => {
    disconnect();
    saveFeed(filter, { ...feed, identities: [...identities] });
  });
  addEventListener("pageshow", (event) => event.persisted && start());
  setInterval(show, 250);
  start();
}

if (byId("feed")) followFeed(byId("feed"));
