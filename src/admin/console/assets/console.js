// Keyboard shortcuts, the theme switch and live refresh. Every page also works without this script.
/* global document, location, matchMedia, DOMParser, getSelection */

const root = document.documentElement;
if (localStorage.theme) root.dataset.theme = localStorage.theme;

function toggleTheme() {
  const systemTheme = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  root.dataset.theme = (root.dataset.theme || systemTheme) === "dark" ? "light" : "dark";
  localStorage.theme = root.dataset.theme === systemTheme ? "" : root.dataset.theme;
}

function moveRowFocus(offset) {
  const rows = [...document.querySelectorAll("a.row")];
  rows[Math.max(rows.indexOf(document.activeElement) + offset, 0)]?.focus();
}

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target.matches("input, select")) {
    if (event.key === "Escape") event.target.blur();
    return;
  }
  const control = [...document.querySelectorAll("[data-key]")].find(
    ({ dataset }) => dataset.key === event.key,
  );
  if (control) control.click();
  else if (event.key === "j" || event.key === "k") moveRowFocus(event.key === "j" ? 1 : -1);
  else if (event.key === "/") document.querySelector(".filters input")?.focus();
  else return;
  event.preventDefault();
});

/** Replaces `current` with `updated`, and keeps the focused link and the open `details` elements. */
function replaceElement(current, updated) {
  const focused = current.contains(document.activeElement) && document.activeElement;
  for (const details of current.querySelectorAll("details[id]")) {
    updated.ownerDocument.getElementById(details.id)?.toggleAttribute("open", details.open);
  }
  current.replaceWith(updated);
  if (!focused) return;
  const links = [...updated.querySelectorAll("a.row, a.tile")];
  links.find((link) => link.href === focused.href)?.focus({ preventScroll: true });
}

/** Whether the page is hidden, or a refresh would disturb a selection, a scroll or the focus. */
function shouldSkipRefresh(live) {
  const isReadingOutput = live.querySelector("pre:hover, pre:focus, summary:focus-visible");
  return document.hidden || !getSelection().isCollapsed || isReadingOutput;
}

async function refreshPage(pauseButton) {
  if (pauseButton.ariaPressed === "false" && !shouldSkipRefresh(document.getElementById("live"))) {
    try {
      const html = await (await fetch(location.href)).text();
      const page = new DOMParser().parseFromString(html, "text/html");
      if (!page.getElementById("live")) throw new Error("the response has no #live element");
      for (const id of ["alerts", "live"]) {
        const current = document.getElementById(id);
        const updated = page.getElementById(id);
        if (current.innerHTML !== updated.innerHTML) replaceElement(current, updated);
      }
      delete pauseButton.dataset.disconnected;
    } catch {
      pauseButton.dataset.disconnected = "";
    }
    updatePauseLabel(pauseButton);
  }
  scheduleRefresh(pauseButton);
}

function scheduleRefresh(pauseButton) {
  setTimeout(refreshPage, document.getElementById("live").dataset.every * 1000, pauseButton);
}

function updatePauseLabel(pauseButton) {
  const status = "disconnected" in pauseButton.dataset ? "No connection" : "Live";
  pauseButton.textContent = pauseButton.ariaPressed === "true" ? "Paused" : status;
}

document.addEventListener("DOMContentLoaded", () => {
  document.getElementById("theme")?.addEventListener("click", toggleTheme);
  document.querySelector(".filters select")?.addEventListener("change", ({ target }) => {
    // A change by keyboard does not submit, so the user can step through the options.
    if (target.matches(":hover")) target.form.submit();
  });
  const pauseButton = document.getElementById("pause");
  if (!pauseButton) return;
  pauseButton.addEventListener("click", () => {
    pauseButton.ariaPressed = String(pauseButton.ariaPressed === "false");
    updatePauseLabel(pauseButton);
  });
  scheduleRefresh(pauseButton);
});
