// The page of the logs: reading its charts, and waiting for slow logs.

function makeReadable(chart) {
  const marks = [...chart.querySelectorAll("rect")];
  let chosen = marks.length - 1;

  function choose(index) {
    marks[chosen].classList.remove("chosen");
    chosen = Math.min(Math.max(index, 0), marks.length - 1);
    marks[chosen].classList.add("chosen");
    chart.querySelector("output").value = marks[chosen].textContent;
  }

  // A finger need not hit a mark, which may be too thin or too low for it.
  function point({ clientX }) {
    const { left, width } = chart.getBoundingClientRect();
    const x = ((clientX - left) / width) * marks[0].ownerSVGElement.viewBox.baseVal.width;
    choose(marks.findLastIndex((mark) => mark.x.baseVal.value <= x));
  }

  if (!marks.length) return;
  chart.addEventListener("focus", () => choose(chosen));
  chart.addEventListener("pointerdown", point);
  chart.addEventListener("pointermove", point);
  chart.addEventListener("keydown", (event) => {
    const step = { ArrowLeft: -1, ArrowRight: 1, Home: -Infinity, End: Infinity }[event.key];
    if (!step || event.altKey || event.metaKey) return;
    event.preventDefault();
    choose(chosen + step);
  });
}

async function waitForSlowLogs(link) {
  const note = Object.assign(document.createElement("em"), { textContent: "Still asking…" });
  link.replaceWith(note);
  const reply = await fetch(link.href).catch(() => null);
  const text = reply?.ok && (await reply.text().catch(() => ""));
  if (!text) return note.replaceWith(link);
  const opened = [...document.querySelectorAll("details[open]")];
  byId("main").replaceWith(new DOMParser().parseFromString(text, "text/html").getElementById("main"));
  for (const { id } of opened) byId(id)?.setAttribute("open", "");
  document.querySelectorAll(".chart").forEach(makeReadable);
}

document.querySelectorAll(".chart").forEach(makeReadable);
if (byId("wait")) waitForSlowLogs(byId("wait"));
