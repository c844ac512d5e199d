// Follows a run: fetches the page again and swaps in its live parts, until it has none. Forms lie between them.
const PAUSE_MS = 2000;

const liveParts = (page) => [...page.querySelectorAll("[data-live]")];
const isTyping = () => [...document.querySelectorAll(".action input")].some((it) => it.value !== it.defaultValue);

async function refresh() {
  // A swap would take the selection away from someone who is copying text.
  if (document.hidden || !getSelection().isCollapsed) return;
  const response = await fetch(location.href);
  if (!response.ok) return;
  const fresh = liveParts(new DOMParser().parseFromString(await response.text(), "text/html"));
  if (!fresh.length) return isTyping() || location.reload();
  for (const [index, shown] of liveParts(document).entries()) {
    const focused = shown.contains(document.activeElement) && document.activeElement.href;
    shown.replaceWith(fresh[index]);
    [...fresh[index].querySelectorAll("a")].find((link) => link.href === focused)?.focus({ preventScroll: true });
  }
}

function follow() {
  // A server that is restarting will answer again.
  setTimeout(() => refresh().catch(() => {}).finally(follow), PAUSE_MS);
}

follow();
