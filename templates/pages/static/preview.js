// The preview page: its pickers apply at once, and it is loaded again when a file of the project changes.

const POLL_INTERVAL_MILLISECONDS = 700;
const DEPENDENT_FIELDS = { report: ["tenant", "subscriber", "period"], tenant: ["subscriber"] };

const form = document.getElementById("preview-form");

function applyField(field) {
  if (field.name === "width") {
    const url = new URL(location.href);
    url.searchParams.set(field.name, field.value);
    history.replaceState(null, "", url); // a reload keeps the view
    return;
  }
  for (const name of DEPENDENT_FIELDS[field.name] ?? []) form.elements[name].value = "";
  form.requestSubmit();
}

async function reloadOnFileChange() {
  while (true) {
    await new Promise((resolve) => setTimeout(resolve, POLL_INTERVAL_MILLISECONDS));
    if (document.hidden) continue;
    const response = await fetch("/preview/version").catch(() => null);
    if (response?.ok && (await response.text()) !== form.dataset.filesVersion) return location.reload();
  }
}

form.addEventListener("change", ({ target }) => applyField(target));
reloadOnFileChange();
