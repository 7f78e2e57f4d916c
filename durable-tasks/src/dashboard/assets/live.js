// Every page works without this. It adds live updates, confirmations and two shortcuts.
"use strict";

const PERIOD_MS = 2000;

const keyOf = (node) => node.dataset?.key;
// White space beside a keyed element would put the two lists out of step.
const counts = (node) => node.nodeValue?.trim() !== "" || !node.parentNode.querySelector(":scope > [data-key]");

// Changes only what differs, so that focus, ticks and selected text survive. Those stay with an
// element's data-key when rows come and go.
function patch(shown, next) {
  if (shown.nodeName !== next.nodeName) {
    shown.replaceWith(next);
  } else if (shown.nodeType !== Node.ELEMENT_NODE) {
    if (shown.nodeValue !== next.nodeValue) shown.nodeValue = next.nodeValue;
  } else if (!shown.isEqualNode(next)) {
    for (const name of shown.getAttributeNames()) {
      if (!next.hasAttribute(name)) shown.removeAttribute(name);
    }
    for (const { name, value } of next.attributes) shown.setAttribute(name, value);
    const news = [...next.childNodes].filter(counts);
    const keys = new Set(news.map(keyOf));
    const olds = [...shown.childNodes].filter(counts).filter((old) => keys.has(keyOf(old)) || old.remove());
    for (const child of news) {
      if (olds.length > 0 && keyOf(olds[0]) === keyOf(child)) patch(olds.shift(), child);
      else shown.insertBefore(child, olds[0] ?? null);
    }
    olds.forEach((old) => old.remove());
  }
}

const live = document.getElementById("live");
const regions = () => document.querySelectorAll("[data-live]");

async function refresh() {
  if (live.getAttribute("aria-pressed") === "true" && !document.hidden) {
    let isCurrent = false;
    try {
      const response = await fetch(location.href, { signal: AbortSignal.timeout(15000) });
      const page = new DOMParser().parseFromString(await response.text(), "text/html");
      if ((isCurrent = response.ok)) {
        for (const region of regions()) {
          const next = page.getElementById(region.id);
          if (next) patch(region, next);
          else region.remove();
        }
      }
    } catch {
      // The button says so, and the next round tries again.
    }
    live.textContent = isCurrent ? "Live" : "Not updating";
    live.classList.toggle("stalled", !isCurrent);
    enableButtons();
  }
  setTimeout(refresh, PERIOD_MS);
}

const boxesOf = (form) => [...form.querySelectorAll("tbody input[type=checkbox]")];

function enableButtons() {
  for (const button of document.querySelectorAll("[data-needs-selection]")) {
    button.disabled = !boxesOf(button.form).some((box) => box.checked);
  }
}

document.addEventListener("change", ({ target }) => {
  if (target.matches("[data-select-all]")) {
    for (const box of boxesOf(target.form)) box.checked = target.checked;
  }
  enableButtons();
});

document.addEventListener("submit", (event) => {
  const question = event.submitter?.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
});

document.addEventListener("keydown", (event) => {
  if (event.key === "/" && !event.target.matches("input:not([type=checkbox])")) {
    event.preventDefault();
    (document.getElementById("key") ?? document.getElementById("search")).focus();
  }
});

live.addEventListener("click", () => {
  live.setAttribute("aria-pressed", live.getAttribute("aria-pressed") !== "true");
});

addEventListener("pageshow", enableButtons);
if (regions().length > 0) {
  live.hidden = false;
  setTimeout(refresh, PERIOD_MS);
}
