// Follows a run: fetches the page again and swaps in its live part, until that is no longer live.
const PAUSE_MS = 2000;

async function refresh() {
  const shown = document.querySelector("[data-live]");
  // A swap would take the selection away from someone who is copying text.
  if (document.hidden || !getSelection().isCollapsed) return;
  const response = await fetch(location.href);
  if (!response.ok) return;
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html").querySelector("[data-live]");
  if (!fresh) return location.reload();
  const focused = shown.contains(document.activeElement) && document.activeElement.href;
  shown.replaceWith(fresh);
  [...fresh.querySelectorAll("a")].find((link) => link.href === focused)?.focus({ preventScroll: true });
}

function follow() {
  // A server that is restarting will answer again.
  setTimeout(() => refresh().catch(() => {}).finally(follow), PAUSE_MS);
}

follow();
