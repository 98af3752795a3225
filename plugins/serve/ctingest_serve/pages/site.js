"use strict";

const byId = (id) => document.getElementById(id);

function moveFocus(step) {
  const results = [...document.querySelectorAll("[data-result]")];
  results[Math.max(results.indexOf(document.activeElement) + step, 0)]?.focus();
}

const inFocusedAlert = (part) => document.activeElement.closest(".alert")?.querySelector(part);

const shortcuts = {
  "/": () => {
    const box = document.querySelector("[name=q], [name=text]");
    return box ? (box.focus(), box.select()) : location.assign("/");
  },
  j: () => moveFocus(1),
  k: () => moveFocus(-1),
  p: () => byId("pause")?.click(),
  x: () => inFocusedAlert("[type=checkbox]")?.click(),
  a: () => {
    inFocusedAlert("details")?.setAttribute("open", "");
    inFocusedAlert("[name=note]")?.focus();
  },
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
    const filled = [...formData].filter(([, value]) => value);
    for (const [name] of [...formData]) formData.delete(name);
    for (const [name, value] of filled) formData.append(name, value);
    // A name such as *.example.com stays a name, and not a pattern, until the visitor edits it.
    const { q, exact, dataset } = form;
    if (dataset.literal && q.value === q.defaultValue && exact.checked === exact.defaultChecked) {
      for (const name of ["q", "exact"]) formData.delete(name);
      for (const [name, value] of new URLSearchParams(dataset.literal)) formData.append(name, value);
    }
  });
  for (const box of form.querySelectorAll("[type=checkbox]")) {
    box.addEventListener("change", () => (form.q.value || !byId("examples")) && form.requestSubmit());
  }
  // Back must show the filters that the results have, and not those with which the page was left.
  // For a page that the browser loads again, the form's `autocomplete` does that.
  addEventListener("pageshow", (event) => event.persisted && form.reset());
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

if (byId("slow")) announceSlowSearches(byId("slow"));
