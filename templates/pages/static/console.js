// Progressive enhancements. Every page and form also works without JavaScript.

const DEFAULT_REFRESH_INTERVAL_SECONDS = 1;
const ARROW_KEY_OFFSETS = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0] };

// Submit the token in the URL's fragment, and remove it from the browser's history.
function submitTokenFromFragment() {
  const form = document.getElementById("sign-in");
  if (!form || !location.hash) return;
  form.elements.token.value = location.hash.slice(1);
  history.replaceState(null, "", location.pathname + location.search);
  form.requestSubmit();
}

// Replace a `data-live` region with the server's current version, until that version lacks the attribute.
async function pollLiveRegion(region) {
  while ("live" in region.dataset) {
    const intervalSeconds = region.dataset.live || DEFAULT_REFRESH_INTERVAL_SECONDS;
    await new Promise((resolve) => setTimeout(resolve, 1000 * intervalSeconds));
    if (document.hidden) continue;
    const response = await fetch(location.href).catch(() => null);
    if (response?.redirected) return location.reload(); // the session has expired
    const updatedDocument = response?.ok && new DOMParser().parseFromString(await response.text(), "text/html");
    region.classList.toggle("stale", !updatedDocument);
    if (!updatedDocument || isUserInteracting(region)) continue;
    const updatedRegion = updatedDocument.getElementById(region.id);
    if (!updatedRegion) return location.reload();
    replaceRegion(region, updatedRegion);
    region = updatedRegion;
  }
}

// The server opens the dialog of a form that has an input error. Only a popover can be dismissed.
function reopenAsPopover(dialog) {
  dialog.open = false;
  dialog.showPopover();
}

function isUserInteracting(region) {
  return region.querySelector(":popover-open, :active, [aria-busy]") || !getSelection().isCollapsed;
}

// Replace `region`, and move the focus to the control that has the same text as the focused one.
function replaceRegion(region, updatedRegion) {
  const focusedText = region.contains(document.activeElement) && document.activeElement.textContent;
  region.replaceWith(updatedRegion);
  const controls = [...updatedRegion.querySelectorAll("a, button")];
  controls.find((control) => control.textContent === focusedText)?.focus({ preventScroll: true });
}

// A roving tabindex: the calendar is a single tab stop, and the arrow keys move the focus within it.
function enableArrowKeyNavigation(grid) {
  const links = [...grid.querySelectorAll("a.cell")];
  const setTabStop = (activeLink) => links.forEach((link) => (link.tabIndex = link === activeLink ? 0 : -1));
  setTabStop(links[0]);
  grid.parentElement.scrollLeft = grid.scrollWidth; // on a narrow screen, start at the latest periods
  grid.addEventListener("focusin", ({ target }) => setTabStop(target));
  grid.addEventListener("keydown", (event) => {
    if (!ARROW_KEY_OFFSETS[event.key] || event.altKey || event.metaKey) return;
    event.preventDefault();
    findAdjacentLink(grid, event.target, ARROW_KEY_OFFSETS[event.key])?.focus();
  });
}

function findAdjacentLink(grid, link, [rowOffset, columnOffset]) {
  // The repeated hour at the end of DST puts two links in one table cell.
  const sibling = rowOffset + columnOffset > 0 ? link.nextElementSibling : link.previousElementSibling;
  if (sibling?.href) return sibling;
  let cell = link.closest("td");
  while ((cell = grid.rows[cell.parentElement.rowIndex + rowOffset]?.cells[cell.cellIndex + columnOffset])) {
    const adjacentLink = cell.querySelector("a");
    if (adjacentLink) return adjacentLink;
  }
  return null;
}

// A plan may be confirmed only while the fields above it still have the values that it was made from.
function guardPlanConfirmation(form) {
  const confirmation = document.getElementById("plan-confirmation");
  if (!confirmation) return;
  form.querySelector("fieldset").disabled = false;
  document.getElementById("plan-edit-link").remove();
  const serializeFields = () => new URLSearchParams(new FormData(form)).toString();
  form.reset(); // the browser may have restored edited values
  const plannedFields = serializeFields();
  const updateConfirmation = () => {
    confirmation.disabled = serializeFields() !== plannedFields;
    document.getElementById("plan-outdated").hidden = !confirmation.disabled;
  };
  form.addEventListener("input", updateConfirmation);
  addEventListener("pageshow", updateConfirmation);
}

async function copyToClipboard(button) {
  const source = document.getElementById(button.dataset.copy);
  getSelection().selectAllChildren(source);
  if (!navigator.clipboard) return; // unavailable over plain HTTP from another host; the selection allows Ctrl-C
  await navigator.clipboard.writeText(source.textContent);
  button.textContent = "Copied";
}

document.addEventListener("click", ({ target }) => {
  if (target.matches("[data-copy]")) copyToClipboard(target);
  if (target.matches("[data-back]")) history.back();
});

document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.ctrlKey || event.metaKey || event.target.matches("input, select")) return;
  event.preventDefault();
  const searchInput = document.getElementById("q");
  if (searchInput) searchInput.select();
  else location.assign("/");
});

document.addEventListener("submit", ({ target }) => (target.ariaBusy = "true"));
addEventListener("pageshow", () => [...document.forms].forEach((form) => (form.ariaBusy = null)));
addEventListener("hashchange", submitTokenFromFragment);

submitTokenFromFragment();
document.querySelectorAll("dialog[open]").forEach(reopenAsPopover);
// A page with an input error has the URL of the failed request, so it cannot be fetched again.
if (!document.querySelector(".form-error")) document.querySelectorAll("[data-live]").forEach(pollLiveRegion);
document.querySelectorAll("#plan-fields").forEach(guardPlanConfirmation);
document.querySelectorAll("[data-grid]").forEach(enableArrowKeyNavigation);
